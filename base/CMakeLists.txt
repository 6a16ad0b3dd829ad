shardcheck_library(traces shardcheck_core $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
shardcheck_check_pointers(traces)
