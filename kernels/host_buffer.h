// A host tensor seen as an array of the type that a kernel computes in.
#pragma once

#include <type_traits>
#include <vector>

#include "core/tensor.h"

namespace shardcheck {

// Points into the tensor if it already holds T; otherwise at a converted copy, which store()
// rounds back. Converting there and back is exact, so a kernel may write only some elements.
template <class T>
class HostBuffer {
 public:
  HostBuffer(const Tensor& tensor, Access access)
      : bytes_(tensor.access(access)), dtype_(tensor.dtype()) {
    if (dtype_ == (std::is_same_v<T, double> ? DType::kFp64 : DType::kFp32)) {
      data_ = reinterpret_cast<T*>(bytes_);
      return;
    }
    copy_.resize(tensor.size());
    data_ = copy_.data();
    with_element_type(dtype_, [this]<class Stored>(Stored) {
      const auto* stored = reinterpret_cast<const Stored*>(bytes_);
      for (std::size_t i = 0; i < copy_.size(); ++i) copy_[i] = static_cast<T>(stored[i]);
    });
  }
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;

  T* data() const { return data_; }

  void store() const {
    with_element_type(dtype_, [this]<class Stored>(Stored) {
      auto* stored = reinterpret_cast<Stored*>(bytes_);
      for (std::size_t i = 0; i < copy_.size(); ++i) stored[i] = static_cast<Stored>(copy_[i]);
    });
  }

 private:
  std::byte* bytes_;
  DType dtype_;
  std::vector<T> copy_;
  T* data_ = nullptr;
};

}  // namespace shardcheck
