#include "core/comm/tensor.h"

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

namespace shardcheck {
namespace {

struct HostStorage final : Storage {
  explicit HostStorage(std::size_t byte_count)
      : memory(std::make_unique_for_overwrite<std::byte[]>(byte_count)) {
    bytes = memory.get();
  }

  std::unique_ptr<std::byte[]> memory;
};

}  // namespace

Tensor Tensor::uninitialised_on_host(std::int64_t size, DType dtype) {
  if (size < 0) throw std::length_error(fmt::format("a tensor cannot have {} elements", size));
  return {std::make_shared<HostStorage>(static_cast<std::size_t>(size) * size_of(dtype)), size,
          dtype};
}

Tensor Tensor::on_host(std::int64_t size, DType dtype) {
  Tensor tensor = uninitialised_on_host(size, dtype);
  std::memset(tensor.address(), 0, tensor.byte_size());
  return tensor;
}

void Tensor::refuse_range(std::int64_t offset, std::int64_t size) const {
  throw std::out_of_range(
      fmt::format("elements [{}, {}) lie outside a tensor of {}", offset, offset + size, size_));
}

void Tensor::claim(const void* owner, Access use, std::function<void(Access)> on_conflict) const {
  if (size_ == 0) return;
  storage_->claims.push_back(
      {owner, byte_offset_, byte_offset_ + byte_size(), use, std::move(on_conflict)});
}

void Tensor::release(const void* owner) const {
  if (!storage_) return;
  std::erase_if(storage_->claims, [owner](const Claim& claim) { return claim.owner == owner; });
}

void Tensor::report_conflicts(std::int64_t count, Access access) const {
  const std::size_t end = byte_offset_ + static_cast<std::size_t>(count) * size_of(dtype_);
  for (const Claim& claim : storage_->claims) {
    const bool overlaps = count > 0 && byte_offset_ < claim.end && claim.begin < end;
    const bool either_writes = access == Access::kWrite || claim.use == Access::kWrite;
    if (overlaps && either_writes) claim.on_conflict(access);
  }
}

}  // namespace shardcheck
