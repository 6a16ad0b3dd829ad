shardcheck_library(core fmt::fmt Threads::Threads)
