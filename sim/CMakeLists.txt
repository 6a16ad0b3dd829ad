shardcheck_library(sim hot USES shardcheck_core Boost::context)
