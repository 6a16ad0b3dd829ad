shardcheck_library(core fmt::fmt Threads::Threads)
shardcheck_keep_optimised(core)
