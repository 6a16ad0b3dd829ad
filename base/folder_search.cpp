#include "base/folder_search.h"

#include <algorithm>

#include "base/errors.h"

namespace shardcheck {

std::vector<std::string> search_folder(
    const std::string& folder,
    const std::function<bool(const std::filesystem::directory_entry&)>& wanted) {
  std::vector<std::string> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (wanted(*entry)) {
      files.push_back(entry->path().string());
    }
  }
  if (error) throw InputError(folder + ": cannot search the folder: " + error.message());
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace shardcheck
