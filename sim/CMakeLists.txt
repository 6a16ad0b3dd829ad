shardcheck_library(sim shardcheck_core Boost::context)
