#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace shardcheck {

// The wanted entries below `folder`, sorted, without hidden files or folders. Throws InputError,
// naming the folder, if it cannot be searched.
std::vector<std::string> search_folder(
    const std::string& folder,
    const std::function<bool(const std::filesystem::directory_entry&)>& wanted);

}  // namespace shardcheck
