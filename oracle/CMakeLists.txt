shardcheck_library(oracle shardcheck_core)
target_link_libraries(shardcheck_oracle PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
shardcheck_keep_optimised(oracle)
