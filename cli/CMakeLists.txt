file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(shardcheck ${cli_sources})
target_link_libraries(shardcheck PRIVATE shardcheck_runner shardcheck_config CLI11::CLI11)
set_source_files_properties(cli/main.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDCHECK_VERSION="${PROJECT_VERSION}"
  # CLI11 takes far longer to optimise than to run.
  COMPILE_OPTIONS -O0)
target_compile_options(shardcheck PRIVATE $<$<CONFIG:Release>:-O1>)
list(FILTER cli_sources EXCLUDE REGEX /main.cpp$)
shardcheck_combine_sources(shardcheck ${cli_sources})

add_executable(time-parts EXCLUDE_FROM_ALL benchmarks/time_parts.cpp)
target_link_libraries(time-parts PRIVATE shardcheck_runner)

# Ranks allocate all the time, and mimalloc is quicker at it than the C library.
find_package(mimalloc 2 QUIET)
if(mimalloc_FOUND AND NOT SHARDCHECK_SANITIZE)
  foreach(program shardcheck time-parts)
    target_sources(${program} PRIVATE heap_settings.cpp)
    target_link_libraries(${program} PRIVATE mimalloc)
  endforeach()
endif()

# The rank programs of the real backends. `shardcheck` looks for them beside itself.
add_custom_target(backend-mpi)
add_custom_target(backend-nccl)
add_library(rank_main OBJECT rank_main.cpp)
target_link_libraries(rank_main PUBLIC shardcheck_runner)
target_compile_options(rank_main PRIVATE $<$<CONFIG:Release>:-O1>)
foreach(transport ${SHARDCHECK_TRANSPORTS})
  add_executable(shardcheck-rank-${transport})
  target_link_libraries(shardcheck-rank-${transport} PRIVATE rank_main shardcheck_${transport})
  add_dependencies(backend-${transport} shardcheck-rank-${transport})
endforeach()
