shardcheck_library(core fmt::fmt Threads::Threads)
shardcheck_hot_loops(core)
shardcheck_check_pointers(core)
