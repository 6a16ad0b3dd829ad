shardcheck_library(oracle hot USES shardcheck_core)
target_link_libraries(shardcheck_oracle PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
shardcheck_fuse_multiply_adds(product.cpp)
# It runs on the small stack of a simulated rank.
target_compile_definitions(shardcheck_oracle PRIVATE EIGEN_STACK_ALLOCATION_LIMIT=8192)
