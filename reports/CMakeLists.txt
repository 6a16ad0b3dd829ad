shardcheck_library(reports plain USES shardcheck_check)
