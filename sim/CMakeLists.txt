shardcheck_library(sim shardcheck_core Boost::context)
shardcheck_keep_optimised(sim)
