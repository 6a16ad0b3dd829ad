shardcheck_library(config shardcheck_core)
target_link_libraries(shardcheck_config PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
                                                tomlplusplus::tomlplusplus)
# Reading takes no time at any level, and these files are slow to optimise.
target_compile_options(shardcheck_config PRIVATE $<$<CONFIG:Release>:-O1>)
