shardcheck_library(oracle shardcheck_core)
target_link_libraries(shardcheck_oracle PRIVATE Eigen3::Eigen)
