#include "frontends/dumps/evidence_files.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "base/folder_search.h"
#include "base/text_file.h"
#include "frontends/dumps/limits.h"
#include "frontends/dumps/scan.h"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;
using traces::mentions;
using traces::naming;

constexpr std::size_t kHeadBytes = 4096;
constexpr std::size_t kBlockBytes = 1 << 20;

std::ifstream open_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read the file: " + std::generic_category().message(errno));
  return file;
}

std::string read_block(std::ifstream& file, std::size_t most) {
  std::string bytes(most, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(most));
  if (file.bad())
    throw InputError("cannot read the file: " + std::generic_category().message(errno));
  bytes.resize(file.gcount());
  return bytes;
}

std::string read_whole(const std::string& path) {
  std::ifstream file = open_file(path);
  std::error_code unknown;
  const std::uintmax_t size = fs::file_size(path, unknown);
  if (size > traces::kMostDumpBytes) {
    throw InputError(fmt::format("larger than {} MiB, the limit", traces::kMostDumpBytes >> 20));
  }
  return read_block(file, size);
}

FileKind kind_of(std::string head) {
  if (head.empty()) return FileKind::kEmpty;
  if (head.front() == '\x80') return FileKind::kPickle;
  for (const std::string_view magic :
       {"\x1F\x8B", "\x28\xB5\x2F\xFD", "\xFD\x37\x7A\x58", "BZh9"}) {
    if (head.starts_with(magic)) return FileKind::kCompressed;
  }
  head = with_plain_ascii(head, head);
  const std::size_t first = head.find_first_not_of(" \t\r\n" + std::string(kByteOrderMark));
  if (first == std::string::npos) return FileKind::kEmpty;
  for (const char* key :
       {"entries", "pg_config", "pg_status", "nccl_comm_state", "comm_lib_version"}) {
    if (head[first] == '{' && mentions(head, fmt::format("\"{}\"", key))) return FileKind::kJson;
  }
  // Logs on shared file systems can have holes of zeros.
  const bool binary = head.find('\0') != std::string::npos && !mentions(head, "NCCL");
  return binary ? FileKind::kOther : FileKind::kText;
}

bool is_plain_file(const fs::directory_entry& entry) {
  std::error_code broken_link;
  return entry.is_regular_file(broken_link);
}

}  // namespace

std::vector<EvidenceFile> find_evidence(const std::vector<std::string>& paths) {
  std::vector<EvidenceFile> files;
  std::set<fs::path> seen;
  const auto add = [&](const std::string& path, bool named) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    if (!error && !seen.insert(real).second) return;
    // A pipe can be read only once, and only a log comes without a name that gives its rank.
    if (fs::is_fifo(path, error)) return files.push_back({path, FileKind::kText, named});
    naming(path, [&] {
      std::ifstream file = open_file(path);
      files.push_back({path, kind_of(read_block(file, kHeadBytes)), named});
    });
  };
  for (const std::string& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      add(path, true);
      continue;
    }
    for (const std::string& file : search_folder(path, is_plain_file)) add(file, false);
  }
  return files;
}

std::optional<traces::Dump> read_dump_file(const EvidenceFile& file) {
  return naming(file.path, [&] {
    std::string bytes = read_whole(file.path);
    const bool pickled = file.kind == FileKind::kPickle;
    if (!pickled) bytes = to_utf8(std::move(bytes));
    traces::Tree tree = pickled ? traces::parse_pickle(bytes) : traces::parse_json_tree(bytes);
    return traces::read_dump(tree);
  });
}

traces::Log read_log_file(const EvidenceFile& file) {
  return naming(file.path, [&] {
    std::ifstream stream = open_file(file.path);
    traces::LogReader reader;
    std::string head;
    for (std::string block; !(block = read_block(stream, kBlockBytes)).empty();) {
      if (head.empty()) head = block.substr(0, kHeadBytes);
      reader.feed(with_plain_ascii(std::move(block), head));
    }
    traces::Log log = std::move(reader).finish();
    log.file = file.path;
    return log;
  });
}

std::vector<traces::DumpGroup> read_groups(const std::string& path) {
  const std::string bytes = read_input_file(path);
  return naming(path, [&] { return traces::read_group_file(decode_text(bytes)); });
}

}  // namespace shardcheck
