add_executable(time-parts EXCLUDE_FROM_ALL time_parts.cpp)
target_link_libraries(time-parts PRIVATE shardcheck_scenario shardcheck_heap)
