shardcheck_library(dumps hot USES shardcheck_check)  # dumps run to gigabytes
