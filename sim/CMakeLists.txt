shardcheck_library(sim shardcheck_core Boost::context)
shardcheck_hot_loops(sim)
