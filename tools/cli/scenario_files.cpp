#include "tools/cli/scenario_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/errors.h"

namespace shardcheck::cli {

Words scenario_files(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  Words files;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string extension = canonical_word(entry->path().extension().string());
    std::error_code broken_link;  // the reader will report it
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if ((extension == ".json" || extension == ".jsonc") &&
               !entry->is_directory(broken_link)) {
      files.push_back(entry->path().string());
    }
  }
  if (error)
    throw InputError(fmt::format("{}: cannot search the folder: {}", path, error.message()));
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace shardcheck::cli
