#include <algorithm>

#include "real/cuda/kernels.h"

namespace shardcheck::real {
namespace {

constexpr int kBlockSize = 128;
constexpr std::int64_t kMostBlocks = 4096;

template <class Body>
__global__ void __launch_bounds__(kBlockSize) for_each_index(Body body, std::int64_t count) {
  const std::int64_t stride = std::int64_t{gridDim.x} * kBlockSize;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kBlockSize + threadIdx.x; i < count;
       i += stride) {
    body(i);
  }
}

template <class Body>
cudaError_t launch_body(Body body, std::int64_t threads, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::min((threads - 1) / kBlockSize + 1, kMostBlocks));
  void* arguments[] = {&body, &threads};
  // Unlike <<<>>> with cudaGetLastError, this cannot return an error left by another call.
  return cudaLaunchKernel(for_each_index<Body>, blocks, kBlockSize, arguments, 0, stream);
}

}  // namespace

cudaError_t launch_kernel(const Kernel& kernel, std::int64_t threads, cudaStream_t stream) {
  return std::visit([&](const auto& body) { return launch_body(body, threads, stream); }, kernel);
}

}  // namespace shardcheck::real
