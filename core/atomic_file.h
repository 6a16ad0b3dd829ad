#pragma once

#include <filesystem>
#include <string_view>

namespace shardcheck {

// Afterwards `path` holds either all of `bytes` or what it held before. Devices and pipes, such
// as /dev/stdout, cannot be replaced and are written in place. Throws CannotRun.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace shardcheck
