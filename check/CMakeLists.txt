shardcheck_library(check hot USES shardcheck_core Boost::headers)
