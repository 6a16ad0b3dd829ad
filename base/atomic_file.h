#pragma once

#include <filesystem>
#include <map>
#include <string_view>
#include <vector>

namespace shardcheck {

// Afterwards `path` holds either all of `bytes` or what it held before. Devices and pipes, such
// as /dev/stdout, cannot be replaced and are written in place. Throws CannotRun.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

// For files that belong together: none is replaced until all have been written. Those of `outdated`
// that are not among them are then removed.
void write_files_atomically(const std::map<std::filesystem::path, std::string_view>& files,
                            const std::vector<std::filesystem::path>& outdated);

}  // namespace shardcheck
