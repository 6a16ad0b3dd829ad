shardcheck_library(engine hot USES shardcheck_core)
