shardcheck_library(base plain USES fmt::fmt Threads::Threads
                   $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
