#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "real/channel.h"
#include "real/child.h"

namespace shardcheck::real {
namespace {

constexpr Seconds kPatience{30};

std::string ending_of(const CommandLine& command) {
  Child child(command, {});
  child.ends_within(kPatience);
  return child.ending().value_or("goes on");
}

TEST(Child, SaysHowItEnded) {
  EXPECT_EQ(ending_of({"sh", "-c", "exit 3"}), "exited with status 3");
  EXPECT_EQ(ending_of({"sh", "-c", "kill -9 $$"}), "was killed by signal 9 (Killed)");
  EXPECT_EQ(ending_of({"./no-such-program"}), "could not be started");
  EXPECT_EQ(Child({"./no-such-program"}, {}).start_error(), ENOENT);
  EXPECT_EQ(Child({"true"}, {}).start_error(), 0);
}

TEST(Child, HasTheStreamsThatItIsGiven) {
  const Descriptor in = scratch_file("given");
  const Descriptor out = scratch_file();
  const Descriptor errors = scratch_file();
  Child child({"sh", "-c", "cat; echo wrong >&2"},
              {.input = in.number(), .output = out.number(), .errors = errors.number()});
  EXPECT_TRUE(child.ends_within(kForever) && child.succeeded());
  EXPECT_EQ(contents_of(out), "given");
  EXPECT_EQ(contents_of(errors), "wrong\n");
}

// The pipe ends only when the last process that holds it has gone.
TEST(Child, TakesItsGroupWithItWhetherItEndsOrLingers) {
  for (const std::string last : {"exit", "wait"}) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const Descriptor reader(ends[0]);
    char byte = 0;
    {
      const Descriptor writer(ends[1]);
      const Child child({"sh", "-c", "trap '' TERM; sleep 100 & echo; " + last},
                        {.grace = Seconds(0.1), .output = writer.number()});
      ASSERT_EQ(read(reader.number(), &byte, 1), 1);
    }
    ASSERT_TRUE(reader.readable_within(kPatience)) << last;
    EXPECT_EQ(read(reader.number(), &byte, 1), 0) << last;
  }
}

TEST(Channel, QueuesWhatItsReaderIsNotReadyForAndNoticesItsEnd) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  Channel sender(Descriptor{ends[0]}, Backlog::kQueue);
  {
    Channel reader(Descriptor{ends[1]}, Backlog::kBlock);
    const std::string large(8U << 20U, 'x');
    ASSERT_TRUE(sender.send(Topic::kLaunch, large) && sender.send(Topic::kQuit));
    EXPECT_FALSE(reader.receive(Seconds(0)));
    std::vector<Message> messages;
    while (messages.size() < 2) {
      ASSERT_FALSE(await_channels(std::array{&sender, &reader}, kPatience).empty());
      reader.fill();
      while (std::optional<Message> message = reader.take()) messages.push_back(*message);
    }
    EXPECT_TRUE(messages[0].topic == Topic::kLaunch && messages[0].body == large);
    EXPECT_EQ(messages[1].topic, Topic::kQuit);
  }
  EXPECT_FALSE(sender.receive(kPatience));
  EXPECT_TRUE(sender.ended());
  EXPECT_FALSE(sender.send(Topic::kStop));
}

}  // namespace
}  // namespace shardcheck::real
