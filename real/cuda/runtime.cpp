#include "real/cuda/runtime.h"

#include <fmt/core.h>

#include <cstdio>

#include "base/errors.h"

namespace shardcheck::real {

void check_cuda(cudaError_t code, const char* call) {
  if (code == cudaSuccess) return;
  throw std::runtime_error(fmt::format("{} failed: {}", call, cudaGetErrorString(code)));
}

void warn_cuda(cudaError_t code, const char* call) noexcept {
  if (code == cudaSuccess) return;
  std::fprintf(stderr, "shardcheck: %s failed: %s\n", call, cudaGetErrorString(code));
}

int count_gpus() {
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (code == cudaSuccess && count > 0) return count;
  throw CannotRun(fmt::format(
      "no usable GPU ({}); it needs an NVIDIA GPU that CUDA_VISIBLE_DEVICES does not hide and a "
      "driver for CUDA {}. --backend mpi runs real processes without one",
      cudaGetErrorString(code == cudaSuccess ? cudaErrorNoDevice : code), CUDART_VERSION / 1000));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return {stream, [](cudaStream_t own) { warn_cuda(cudaStreamDestroy(own), "cudaStreamDestroy"); }};
}

StreamPoint::StreamPoint(const Stream& stream) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  event_ = {event, [](cudaEvent_t own) { warn_cuda(cudaEventDestroy(own), "cudaEventDestroy"); }};
  check_cuda(cudaEventRecord(event, stream.get()), "cudaEventRecord");
}

bool StreamPoint::reached() const {
  const cudaError_t code = cudaEventQuery(event_.get());
  if (code != cudaErrorNotReady) check_cuda(code, "cudaEventQuery");
  return code == cudaSuccess;
}

void StreamPoint::hold_back(const Stream& other) const {
  check_cuda(cudaStreamWaitEvent(other.get(), event_.get(), 0), "cudaStreamWaitEvent");
}

}  // namespace shardcheck::real
