shardcheck_library(kernels shardcheck_core)
target_link_libraries(shardcheck_kernels PRIVATE Eigen3::Eigen)
