# shardcheck_real needs no library. shardcheck_mpi and shardcheck_nccl each define transport.h, and
# exist only where their library does.
shardcheck_library(real plain SOURCES *.cpp USES shardcheck_core shardcheck_kernels)
set(transports)

if(SHARDCHECK_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(SHARDCHECK_MPI AND MPI_CXX_FOUND)
  shardcheck_library(mpi hot SOURCES mpi/*.cpp USES shardcheck_real)
  target_link_libraries(shardcheck_mpi PRIVATE MPI::MPI_CXX)
  list(APPEND transports mpi)
endif()

if(SHARDCHECK_CUDA)
  include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
endif()
if(SHARDCHECK_CUDA AND NCCL_FOUND)
  # The host code is compiled once; the tests link it against stand-ins for NVIDIA's libraries.
  shardcheck_library(gpu_host plain SOURCES cuda/*.cpp nccl/*.cpp USES shardcheck_real)
  target_include_directories(shardcheck_gpu_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS}
                             ${NCCL_INCLUDE_DIR})
  shardcheck_cuda_library(gpu_kernels cuda/kernels.cu)
  add_library(shardcheck_nccl INTERFACE)
  target_link_libraries(shardcheck_nccl INTERFACE shardcheck_gpu_host shardcheck_gpu_kernels
                        ${NCCL_LIBRARY} CUDA::cublas CUDA::cudart)
  list(APPEND transports nccl)
endif()

message(STATUS "Backends beside the simulator: ${transports}")
set(SHARDCHECK_TRANSPORTS ${transports} PARENT_SCOPE)
