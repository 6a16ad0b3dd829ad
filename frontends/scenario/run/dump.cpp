#include "frontends/scenario/run/dump.h"

#include <fmt/format.h>

#include <bit>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "base/json.h"
#include "check/values/agreement.h"

namespace shardcheck {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

template <class T>
void append_bytes(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Empty for a tensor that is not dumped. A frozen parameter has no master copy.
std::string key_of(const TensorId& id, const ShardedTensor& tensor, const Catalogue& catalogue) {
  if (id.what == Phase::kWorking && !catalogue.parameters()[id.parameter].trainable) {
    return catalogue.describe({Phase::kMaster, id.parameter}, tensor.key.step).key.name;
  }
  const bool dumped =
      id.what == Phase::kMaster || id.what == Phase::kGradient || id.what == Phase::kState;
  return dumped ? tensor.key.name : "";
}

}  // namespace

void dump_step(const std::filesystem::path& folder, const StepRecord& record,
               const Catalogue& catalogue, DType dtype) {
  std::string header = R"({"__metadata__":{"format":"pt","shardcheck_dump_version":"1"})";
  std::string data;
  for (const auto& [id, tensor] : record.tensors()) {
    const std::string key = key_of(id, tensor, catalogue);
    if (key.empty()) continue;
    const std::size_t begin = data.size();
    for (const double value : assemble(tensor).values) {
      dtype == DType::kFp64 ? append_bytes(data, value)
                            : append_bytes(data, static_cast<float>(value));
    }
    header += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          minified_json(key), dtype == DType::kFp64 ? "F64" : "F32",
                          fmt::join(tensor.shape, ","), begin, data.size());
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  std::string file;
  append_bytes(file, static_cast<std::uint64_t>(header.size()));

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw CannotRun(fmt::format("cannot create {}: {}", folder.string(), error.message()));
  write_file_atomically(folder / fmt::format("step-{}.safetensors", record.step()),
                        file + header + data);
}

}  // namespace shardcheck
