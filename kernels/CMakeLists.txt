shardcheck_library(kernels shardcheck_core)
target_link_libraries(shardcheck_kernels PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
shardcheck_keep_optimised(kernels)
