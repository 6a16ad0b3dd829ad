file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /api/serve.cpp$)
shardcheck_library_of(runner "${sources}"
  shardcheck_check shardcheck_config shardcheck_engine shardcheck_kernels
  shardcheck_oracle shardcheck_real shardcheck_sim shardcheck_traces)
target_compile_options(shardcheck_runner PRIVATE $<$<CONFIG:Release>:-O1>)

# What a user's program links: it sees one header.
add_library(shardcheck_api INTERFACE)
set_target_properties(shardcheck_api PROPERTIES EXPORT_NAME shardcheck)
target_compile_features(shardcheck_api INTERFACE cxx_std_20)
target_include_directories(shardcheck_api INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/api> $<INSTALL_INTERFACE:include>)
target_link_libraries(shardcheck_api INTERFACE shardcheck_runner)
foreach(transport ${SHARDCHECK_TRANSPORTS})
  add_library(shardcheck_api_${transport} STATIC api/serve.cpp)
  set_target_properties(shardcheck_api_${transport} PROPERTIES EXPORT_NAME ${transport})
  target_compile_definitions(shardcheck_api_${transport} PRIVATE SHARDCHECK_TRANSPORT="${transport}")
  target_link_libraries(shardcheck_api_${transport} PUBLIC shardcheck_api shardcheck_${transport})
endforeach()
