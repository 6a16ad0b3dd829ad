#include "real/cuda/cuda_device.h"

#include <limits>
#include <stdexcept>

#include "kernels/operands.h"

namespace shardcheck::real {
namespace {

class GpuStorage final : public Storage {
 public:
  GpuStorage(std::size_t size, Stream stream) : stream_(std::move(stream)) {
    if (size == 0) return;
    check_cuda(cudaMallocAsync(reinterpret_cast<void**>(&bytes), size, stream_.get()),
               "cudaMallocAsync");
  }
  ~GpuStorage() override {
    if (bytes != nullptr) warn_cuda(cudaFreeAsync(bytes, stream_.get()), "cudaFreeAsync");
  }

 private:
  Stream stream_;
};

template <class T>
constexpr DType kTypeOf = std::is_same_v<T, double> ? DType::kFp64 : DType::kFp32;

template <class Launch>
void with_arithmetic(std::initializer_list<const Tensor*> operands, Launch launch) {
  needs_fp64(operands) ? launch(double{}) : launch(float{});
}

template <class T>
T* array_of(const Tensor& tensor, Access access) {
  return reinterpret_cast<T*>(tensor.access(access));
}

Elements elements_of(const Tensor& tensor, Access access) {
  return {tensor.access(access), tensor.dtype()};
}

Elements elements_of(const Strided& operand, Extent extent, Access access) {
  return {reach(operand, extent).access(access), operand.tensor.dtype(), operand.row_stride,
          operand.col_stride};
}

}  // namespace

void copy_on(const Stream& stream, const Tensor& source, const Tensor& target) {
  check_cuda(cudaMemcpyAsync(target.address(), source.address(), source.byte_size(),
                             cudaMemcpyDeviceToDevice, stream.get()),
             "cudaMemcpyAsync");
}

CudaDevice::CudaDevice(int gpu) {
  check_cuda(cudaSetDevice(gpu), "cudaSetDevice");
  // By default the pool hands its free memory back to the driver at every download.
  cudaMemPool_t pool = nullptr;
  std::uint64_t kept_bytes = std::numeric_limits<std::uint64_t>::max();
  check_cuda(cudaDeviceGetDefaultMemPool(&pool, gpu), "cudaDeviceGetDefaultMemPool");
  check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
             "cudaMemPoolSetAttribute");
  stream_ = make_stream();
  blas_ = make_blas_handle(stream_);
}

void CudaDevice::launch(const Kernel& kernel, std::int64_t threads) {
  if (threads > 0) check_cuda(launch_kernel(kernel, threads, stream_.get()), "a kernel launch");
}

Tensor CudaDevice::allocate(std::int64_t size, DType dtype) {
  if (size < 0) throw std::length_error("a tensor cannot have a negative size");
  Tensor tensor(std::make_shared<GpuStorage>(size * size_of(dtype), stream_), size, dtype);
  if (size == 0) return tensor;
  check_cuda(cudaMemsetAsync(tensor.address(), 0, tensor.byte_size(), stream_.get()),
             "cudaMemsetAsync");
  return tensor;
}

void CudaDevice::copy(const Tensor& source, const Tensor& target) {
  const Tensor between = allocate(source.size(), source.dtype());
  copy_on(stream_, source, between);
  copy_on(stream_, between, target);
}

// The runtime stages pageable memory before it returns, so `values` need not outlive the call.
Tensor CudaDevice::from_host(const void* values, std::int64_t size, DType dtype) {
  Tensor tensor = allocate(size, dtype);
  if (size == 0) return tensor;
  check_cuda(cudaMemcpyAsync(tensor.address(), values, tensor.byte_size(), cudaMemcpyHostToDevice,
                             stream_.get()),
             "cudaMemcpyAsync");
  return tensor;
}

Tensor CudaDevice::as_type(const Tensor& tensor, DType dtype) {
  if (!tensor.defined() || tensor.dtype() == dtype) return tensor;
  Tensor converted = allocate(tensor.size(), dtype);
  convert(tensor, converted);
  return converted;
}

void CudaDevice::convert(const Tensor& source, const Tensor& target) {
  if (source.address() == target.address()) return;
  map({Formula::kScale}, {1, source.size()}, {source}, {}, {target});
}

void CudaDevice::upload(std::span<const double> values, const Tensor& out) {
  convert(from_host(values.data(), std::ssize(values), DType::kFp64), out);
}

std::vector<double> CudaDevice::download(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  if (values.empty()) return values;
  const Tensor wide = as_type(tensor, DType::kFp64);
  check_cuda(cudaMemcpyAsync(values.data(), wide.access(Access::kRead), wide.byte_size(),
                             cudaMemcpyDeviceToHost, stream_.get()),
             "cudaMemcpyAsync");
  check_cuda(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize");
  return values;
}

void CudaDevice::map(const Elementwise& f, Extent extent, const Strided& a, const Strided& b,
                     const Strided& out) {
  if (extent.size() == 0) return;
  check_operands(f.formula, a, b);
  with_arithmetic({&a.tensor, &b.tensor, &out.tensor}, [&]<class T>(T) {
    launch(MapKernel<T>{f.formula,
                        {T(f.alpha), T(f.beta), T(f.gamma)},
                        extent.cols,
                        elements_of(a, extent, Access::kRead),
                        elements_of(b, extent, Access::kRead),
                        elements_of(out, extent, Access::kWrite)},
           extent.size());
  });
}

void CudaDevice::reduce_rows(Reduction reduction, Extent extent, const Strided& a,
                             const Tensor& out) {
  with_arithmetic({&a.tensor, &out}, [&]<class T>(T) {
    const Tensor input = as_type(reach(a, extent), kTypeOf<T>);
    launch(ReduceKernel<T>{reduction, extent.cols, array_of<T>(input, Access::kRead), a.row_stride,
                           a.col_stride, elements_of(out.slice(0, extent.rows), Access::kWrite)},
           extent.rows);
  });
}

void CudaDevice::map_rows(RowFormula formula, Extent extent, const Tensor& a, const Tensor& b,
                          const Tensor& out) {
  if (extent.size() == 0) return;
  with_arithmetic({&a, &b, &out}, [&]<class T>(T) {
    const Tensor first = as_type(a.slice(0, extent.size()), kTypeOf<T>);
    const Tensor second = as_type(reach(by_rows(b, extent.cols), extent), kTypeOf<T>);
    const Tensor target = out.slice(0, extent.size());
    const Tensor result = out.dtype() == kTypeOf<T> ? target : allocate(extent.size(), kTypeOf<T>);
    launch(RowKernel<T>{formula, extent.cols, array_of<T>(first, Access::kRead),
                        array_of<T>(second, Access::kRead), array_of<T>(result, Access::kWrite)},
           extent.rows);
    convert(result, target);
  });
}

void CudaDevice::gather_rows(const Tensor& table, std::span<const std::int64_t> rows,
                             std::int64_t cols, const Tensor& out) {
  check_rows(table, rows, cols);
  const Tensor indices = from_host(rows.data(), std::ssize(rows), DType::kInt64);
  const Tensor target = out.slice(0, std::ssize(rows) * cols);
  with_arithmetic({&table, &out}, [&]<class T>(T) {
    launch(GatherKernel<T>{array_of<std::int64_t>(indices, Access::kRead), cols,
                           elements_of(table, Access::kRead), elements_of(target, Access::kWrite)},
           target.size());
  });
}

void CudaDevice::scatter_add_rows(const Tensor& values, std::span<const std::int64_t> rows,
                                  std::int64_t cols, const Tensor& table) {
  check_rows(table, rows, cols);
  const Extent extent{std::ssize(rows), cols};
  const Tensor indices = from_host(rows.data(), extent.rows, DType::kInt64);
  const Elements added = elements_of(values.slice(0, extent.size()), Access::kRead);
  with_arithmetic({&values, &table}, [&]<class T>(T) {
    const Tensor totals = as_type(table, kTypeOf<T>);
    launch(ScatterKernel<T>{array_of<std::int64_t>(indices, Access::kRead), extent, added,
                            array_of<T>(totals, Access::kWrite)},
           cols);
    convert(totals, table);
  });
}

}  // namespace shardcheck::real
