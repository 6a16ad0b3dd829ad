#include "real/descriptor.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/errors.h"

namespace shardcheck::real {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::readable_within(Seconds limit) const {
  pollfd wanted{.fd = number_, .events = POLLIN};
  return poll(&wanted, 1, static_cast<int>(1000 * limit.count())) > 0;
}

Descriptor scratch_file(std::string_view contents) {
  Descriptor file(memfd_create("shardcheck", MFD_CLOEXEC));
  const ssize_t written = pwrite(file.number(), contents.data(), contents.size(), 0);
  if (written != std::ssize(contents)) throw CannotRun("cannot write a temporary file");
  return file;
}

std::string contents_of(const Descriptor& file) {
  std::string text(lseek(file.number(), 0, SEEK_END), '\0');
  text.resize(pread(file.number(), text.data(), text.size(), 0));
  return text;
}

}  // namespace shardcheck::real
