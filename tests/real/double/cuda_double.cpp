#include <cublas_v2.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "real/cuda/kernels.h"
#include "tests/real/double/stream.h"

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::shared_ptr<bool> reached;

  bool poll() const {
    if (!*reached) stream->advance();
    return *reached;
  }
};

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace gpu_double {
namespace {

int& chosen_gpu() {
  static int gpu = 0;
  return gpu;
}

shardcheck::real::Elements column_major(const void* data, cudaDataType type, int leading,
                                        cublasOperation_t op) {
  using shardcheck::DType;
  const DType dtype = type == CUDA_R_64F    ? DType::kFp64
                      : type == CUDA_R_32F  ? DType::kFp32
                      : type == CUDA_R_16BF ? DType::kBf16
                                            : DType::kFp16;
  const bool plain = op == CUBLAS_OP_N;
  return {const_cast<void*>(data), dtype, plain ? 1 : leading, plain ? leading : 1};
}

shardcheck::real::Elements shifted(shardcheck::real::Elements matrix, std::int64_t elements) {
  matrix.data = static_cast<std::byte*>(matrix.data) + elements * size_of(matrix.dtype);
  return matrix;
}

}  // namespace

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

int current_gpu() { return chosen_gpu(); }

}  // namespace gpu_double

cudaError_t shardcheck::real::launch_kernel(const Kernel& kernel, std::int64_t threads,
                                            cudaStream_t stream) {
  if (threads < 1) return cudaErrorInvalidConfiguration;
  const auto run_backwards = [threads](const auto& body) {  // threads have no order
    for (std::int64_t index = threads; index-- > 0;) body(index);
  };
  stream->add([=] { std::visit(run_backwards, kernel); });
  return cudaSuccess;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

const char* cudaGetErrorString(cudaError_t /*code*/) { return "an error of the CUDA double"; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu_double::setting("DOUBLE_GPUS", 1);
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int gpu) {
  gpu_double::chosen_gpu() = gpu;
  return gpu < gpu_double::setting("DOUBLE_GPUS", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

// Only the device's own stream is ever waited for, and nothing may hold that up.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stream->advance();
  return stream->tasks.empty() ? cudaSuccess : cudaErrorLaunchTimeout;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, std::make_shared<bool>(false)};
  stream->add([reached = event->reached] { *reached = true; });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  gpu_double::advance_network();
  return event->poll() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stream->tasks.emplace_back([captured = *event] { return captured.poll(); });
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t size, cudaStream_t /*stream*/) {
  *memory = std::malloc(size);
  if (*memory == nullptr) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xff, size);  // NaN in every float type
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  stream->add([memory] { std::free(memory); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t size, cudaStream_t stream) {
  stream->add([=] { std::memset(memory, value, size); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto* from = static_cast<const char*>(source);
  auto* to = static_cast<char*>(target);
  if (from < to + size && to < from + size) return cudaErrorInvalidValue;
  if (kind == cudaMemcpyHostToDevice) {
    stream->add([to, staged = std::string(from, size)] { staged.copy(to, staged.size()); });
  } else {
    stream->add([=] { std::memcpy(to, from, size); });
  }
  return cudaSuccess;
}

const char* cublasGetStatusString(cublasStatus_t) { return "an error of the cuBLAS double"; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

// C = alpha op(A) op(B), all column-major, as in the BLAS. It takes only a beta of 0.
cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
    const void* alpha, const void* a, cudaDataType type_a, int lda, long long stride_a,
    const void* b, cudaDataType type_b, int ldb, long long stride_b, const void* beta, void* c,
    cudaDataType type_c, int ldc, long long stride_c, int batches, cublasComputeType_t compute,
    cublasGemmAlgo_t /*algorithm*/) {
  using gpu_double::column_major;
  using gpu_double::shifted;
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  const auto scalar = [wide](const void* value) {
    return wide ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
  };
  if (type_a != type_c || type_b != type_c || wide != (type_c == CUDA_R_64F) || scalar(beta) != 0) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->stream->add([=, factor = scalar(alpha)] {
    for (int batch = 0; batch < batches; ++batch) {
      const auto left = shifted(column_major(a, type_a, lda, op_a), batch * stride_a);
      const auto right = shifted(column_major(b, type_b, ldb, op_b), batch * stride_b);
      const auto out = shifted(column_major(c, type_c, ldc, CUBLAS_OP_N), batch * stride_c);
      for (int at = 0; at < m * n; ++at) {
        double sum = 0;
        for (int i = 0; i < k; ++i)
          sum += left.load<double>(at % m, i) * right.load<double>(i, at / m);
        out.store(at % m, at / m, factor * sum);
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
