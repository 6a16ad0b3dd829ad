// A host tensor seen as an array of the type that a kernel computes in.
#pragma once

#include <memory>
#include <type_traits>

#include "base/vectors.h"
#include "core/comm/tensor.h"

namespace shardcheck {

// A matrix in host memory.
template <class T>
struct Cursor {
  T* data;
  std::int64_t row_stride;
  std::int64_t col_stride;

  T& at(std::int64_t row, std::int64_t col) const {
    return data[row * row_stride + col * col_stride];
  }
  Cursor from(std::int64_t row, std::int64_t col) const {
    return {data + row * row_stride + col * col_stride, row_stride, col_stride};
  }
};

template <class From, class To>
void convert(const From* from, std::int64_t count, To* to) {
  vectorised([=] {
    for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  });
}

// The first `count` elements of a tensor. Points into it if it already holds T; otherwise at a
// converted copy, which store() rounds back. Converting there and back is exact, so a kernel may
// write only some elements.
template <class T>
class HostBuffer {
 public:
  HostBuffer(const Tensor& tensor, std::int64_t count, Access access)
      : bytes_(tensor.access_first(count, access)),
        count_(count),
        dtype_(tensor.dtype()),
        data_(reinterpret_cast<T*>(bytes_)) {
    if (count > 0 && dtype_ != (std::is_same_v<T, double> ? DType::kFp64 : DType::kFp32)) load();
  }

  T* data() const { return data_; }

  void store() const {
    if (!copy_) return;
    with_element_type(dtype_, [this]<class Stored>(Stored) {
      convert(data_, count_, reinterpret_cast<Stored*>(bytes_));
    });
  }

 private:
  void load() {
    copy_ = std::make_unique_for_overwrite<T[]>(count_);
    data_ = copy_.get();
    with_element_type(dtype_, [this]<class Stored>(Stored) {
      convert(reinterpret_cast<const Stored*>(bytes_), count_, data_);
    });
  }

  std::byte* bytes_;
  std::int64_t count_;
  DType dtype_;
  T* data_;
  std::unique_ptr<T[]> copy_;
};

}  // namespace shardcheck
