shardcheck_library(dumps plain USES shardcheck_check)
target_compile_options(shardcheck_dumps PRIVATE $<$<CONFIG:Release>:-O2>)  # dumps run to gigabytes
