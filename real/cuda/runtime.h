// Owners for the CUDA runtime's handles. Every return code is checked.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace shardcheck::real {

// Throws std::runtime_error unless `code` is cudaSuccess.
void check_cuda(cudaError_t code, const char* call);
// For destructors, which cannot throw: writes to standard error.
void warn_cuda(cudaError_t code, const char* call) noexcept;

// Throws CannotRun, with the remedy, if there is none.
int count_gpus();

using Stream = std::shared_ptr<std::remove_pointer_t<cudaStream_t>>;

// Never waits for the default stream, nor holds it up.
Stream make_stream();

// The end of the work that a stream held when this was made.
class StreamPoint {
 public:
  explicit StreamPoint(const Stream& stream);

  // Neither blocks the host.
  bool reached() const;
  void hold_back(const Stream& other) const;

 private:
  std::shared_ptr<std::remove_pointer_t<cudaEvent_t>> event_;
};

}  // namespace shardcheck::real
