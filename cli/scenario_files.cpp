#include "cli/scenario_files.h"

#include "base/folder_search.h"

namespace shardcheck::cli {

Words scenario_files(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {path};
  return search_folder(path, [](const std::filesystem::directory_entry& entry) {
    const std::string extension = canonical_word(entry.path().extension().string());
    std::error_code broken_link;  // the reader will report it
    return (extension == ".json" || extension == ".jsonc") && !entry.is_directory(broken_link);
  });
}

}  // namespace shardcheck::cli
