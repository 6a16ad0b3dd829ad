file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /heap_[a-z]+.cpp$)
add_executable(shardcheck ${sources})
target_link_libraries(shardcheck PRIVATE shardcheck_scenario shardcheck_torch shardcheck_dumps
                      shardcheck_reports shardcheck_heap CLI11::CLI11)
shardcheck_use_profile(shardcheck plain)
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS SHARDCHECK_VERSION="${PROJECT_VERSION}")

# Ranks allocate all the time, and mimalloc is quicker at it than the C library.
add_library(shardcheck_heap INTERFACE)
find_package(mimalloc 2 QUIET)
if(mimalloc_FOUND AND NOT SHARDCHECK_SANITIZE AND NOT SHARDCHECK_STATIC)
  target_sources(shardcheck_heap INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/heap_mimalloc.cpp)
  target_link_libraries(shardcheck_heap INTERFACE mimalloc)
else()
  target_sources(shardcheck_heap INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/heap_libc.cpp)
endif()
