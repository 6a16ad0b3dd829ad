# Finds the CUDA toolkit and NCCL, and sets NCCL_FOUND if both are there.

set(SHARDCHECK_CUDA_ARCHITECTURES 80 90 CACHE STRING
    "GPUs to compile for, oldest first; later ones compile the last one's PTX as they load it")

set(NCCL_FOUND OFF)
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublas)
  return()
endif()
# NCCL_ROOT may be the nvidia/nccl folder of pip's wheel, which has no unversioned libnccl.so.
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS ${NCCL_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  set(NCCL_FOUND ON)
endif()

# shardcheck_cuda_library(NAME SOURCE). It calls nvcc itself: enabling the CUDA language would add
# seconds to every first build, and CMake knows C++20 for nvcc only from 3.25.2.
function(shardcheck_cuda_library name source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  foreach(architecture ${SHARDCHECK_CUDA_ARCHITECTURES})
    list(APPEND targets -gencode arch=compute_${architecture},code=sm_${architecture})
    set(ptx -gencode arch=compute_${architecture},code=compute_${architecture})
  endforeach()
  # Without fused multiply-adds the formulas round as they do on the CPU.
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 --fmad=false
            -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC ${targets} ${ptx} -I${PROJECT_SOURCE_DIR}
            -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object})
  add_library(shardcheck_${name} STATIC ${object})
  set_target_properties(shardcheck_${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()
