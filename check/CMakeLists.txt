shardcheck_library(check shardcheck_core)
if(NOT SHARDCHECK_SANITIZE)
  shardcheck_hot_loops(check)
endif()
