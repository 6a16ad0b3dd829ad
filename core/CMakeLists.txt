shardcheck_library(core hot USES shardcheck_base)
