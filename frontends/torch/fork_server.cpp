#include "frontends/torch/fork_server.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/errors.h"
#include "base/machine.h"
#include "base/own_files.h"

namespace shardcheck::torch {
namespace {

using real::Descriptor;

constexpr real::Seconds kImportLimit{600};
constexpr real::Seconds kExitLimit{30};
constexpr int kMostReruns = 6;  // two lists of arguments, each with three kinds of batches
constexpr const char* kPackageVariable = "SHARDCHECK_PYTHON_DIR";
constexpr const char* kHashSeedVariable = "PYTHONHASHSEED";

std::string package_folder() {
  const char* given = std::getenv(kPackageVariable);
  return given != nullptr ? given : python_package_folder("shardcheck", "python");
}

double usable_memory() {
  double least = 0;
  for (const MemoryLimit& limit : memory_limits()) {
    if (least == 0 || limit.bytes < least) least = limit.bytes;
  }
  return least;
}

// Each rank takes a socket here, and a socket, two pipes and a file in the server.
void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns our end, and adds the other to `far_ends`, for the server to inherit.
Descriptor open_pair(const ScriptOptions& options, std::vector<Descriptor>& far_ends) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    throw CannotRun(fmt::format("cannot connect {} ranks: {}; raise ulimit -n", options.world_size,
                                std::strerror(errno)));
  }
  ::fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  far_ends.emplace_back(ends[1]);
  return Descriptor(ends[0]);
}

std::string start_up_code(int control) {
  return fmt::format(
      "import sys\n"
      "if sys.version_info < (3, 10): sys.exit('shardcheck needs Python 3.10 or later')\n"
      "sys.path[0] = sys.argv[1]\n"
      "from shardcheck._launch.server import main\n"
      "main({})",
      control);
}

// Real processes share a seed too, if the user has fixed it.
bool hash_seed_is_fixed() {
  const char* given = std::getenv(kHashSeedVariable);
  return given != nullptr && parse_number<std::uint32_t>(given);
}

Json settings_of(const ScriptOptions& options, const Widening& widening) {
  return {{"script", options.script},
          {"is_module", options.is_module},
          {"arguments", options.arguments},
          {"preload", options.preload},
          {"oracle_steps", options.oracle ? options.oracle_steps : 0},
          {"reference_arguments", options.reference_arguments},
          {"memory", usable_memory()},
          {"widened", widening.types},
          {"scratch", widening.scratch},
          {"world_size", options.world_size},
          {"nodes", options.nodes},
          {"master_port", options.master_port},
          {"as_torchrun", options.as_torchrun},
          {"spawned", options.spawned},
          {"watch_races", !options.no_races}};
}

}  // namespace

ForkServer::ForkServer(const ScriptOptions& options, const Widening& widening)
    : channels_(options.world_size + kMostReruns), world_size_(options.world_size) {
  allow_many_files();
  // The logic pass needs the most memory, and the first launch has tried the seeds.
  const bool needs_one = hash_seed_is_fixed() || !widening.types.empty();
  const int count = needs_one ? 1 : std::min(options.hash_seeds, world_size_);
  for (int index = 0; index < count; ++index) start(options, widening, index, count);
  for (Interpreter& interpreter : interpreters_) await_imports(interpreter, options);
}

void ForkServer::start(const ScriptOptions& options, const Widening& widening, int index,
                       int count) {
  Interpreter& interpreter = interpreters_.emplace_back();
  std::vector<Descriptor> far_ends;
  interpreter.control.emplace(open_pair(options, far_ends), real::Backlog::kBlock);
  Json settings = settings_of(options, widening);
  for (int number = 0; number < std::ssize(channels_); ++number) {
    if (index != (number < world_size_ ? number % count : 0)) continue;
    channels_[number].emplace(open_pair(options, far_ends), real::Backlog::kQueue);
    settings["sockets"].push_back(far_ends.back().number());
    if (number < world_size_) settings["ranks"].push_back(number);
  }
  real::ChildOptions child{.end_signal = 0, .grace = kExitLimit};
  child.output = options.output_to_stderr ? STDERR_FILENO : STDOUT_FILENO;
  if (index == 0 && widening.types.empty() && options.spawned.empty()) child.input = STDIN_FILENO;
  settings["own_hash_seed"] = !hash_seed_is_fixed();
  if (!hash_seed_is_fixed())
    child.environment = {fmt::format("{}={}", kHashSeedVariable, index + 1)};
  interpreter.process.emplace(
      real::CommandLine{options.python, "-c", start_up_code(far_ends.front().number()),
                        package_folder()},
      child);
  if (const int error = interpreter.process->start_error(); error != 0) {
    throw CannotRun(
        fmt::format("cannot run {}: {}; name an interpreter that has PyTorch with --python",
                    options.python, std::strerror(error)));
  }
  send(*interpreter.control, {std::move(settings)});
}

void ForkServer::await_imports(Interpreter& interpreter, const ScriptOptions& options) {
  std::optional<real::Message> answer = interpreter.control->receive(kImportLimit);
  if (!answer) {
    throw CannotRun(
        fmt::format("{} did not start the ranks; if it could not import shardcheck, set {} to the "
                    "python folder",
                    options.python, kPackageVariable));
  }
  const Message ready = decode(std::move(*answer));
  const std::string error = ready.fields().text("error");
  if (ready.fields().flag("bad_input")) throw InputError(error);
  if (!error.empty()) throw CannotRun(error);
  if (&interpreter != &interpreters_.front()) return;
  notes_ = ready.fields().texts("notes");
  scratch_ = ready.fields().text("scratch");
}

std::vector<Channel*> ForkServer::launch(const Json& rerun) {
  const Words errors =
      ask("launch", {{"rerun", rerun}, {"scratch", scratch_}}).fields().texts("errors");
  if (!errors.empty()) throw CannotRun(errors.front());
  std::vector<Channel*> ranks(rerun.is_null() ? world_size_ : 1);
  for (Channel*& channel : ranks) channel = &channels_.at(launched_++).value();
  return ranks;
}

bool ForkServer::keep_only_judge() {
  while (interpreters_.size() > 1) interpreters_.pop_back();
  return !ask("keep_judge").fields().integers("alive").empty();
}

Message ForkServer::ask(const std::string& request, Json fields) {
  fields["kind"] = request;
  for (Interpreter& interpreter : interpreters_) send(*interpreter.control, {fields});
  Message joined;
  for (Interpreter& interpreter : interpreters_) {
    std::optional<real::Message> framed = interpreter.control->receive(kImportLimit);
    if (!framed) throw CannotRun("the Python process that runs the ranks has died");
    const Message answer = decode(std::move(*framed));
    for (const auto& [key, list] : answer.header.items()) {
      for (const Json& entry : list) joined.header[key].push_back(entry);
    }
  }
  return joined;
}

}  // namespace shardcheck::torch
