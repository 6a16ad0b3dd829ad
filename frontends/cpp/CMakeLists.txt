shardcheck_library(cpp plain EXCEPT serve.cpp
                   USES shardcheck_check shardcheck_kernels shardcheck_real shardcheck_sim)
target_include_directories(shardcheck_cpp PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What a user's program links: it sees one header.
add_library(shardcheck_api INTERFACE)
set_target_properties(shardcheck_api PROPERTIES EXPORT_NAME shardcheck)
target_compile_features(shardcheck_api INTERFACE cxx_std_20)
target_include_directories(shardcheck_api INTERFACE $<INSTALL_INTERFACE:include>)
target_link_libraries(shardcheck_api INTERFACE shardcheck_cpp)
foreach(transport ${SHARDCHECK_TRANSPORTS})
  shardcheck_library(api_${transport} plain SOURCES serve.cpp
                     USES shardcheck_api shardcheck_${transport})
  set_target_properties(shardcheck_api_${transport} PROPERTIES EXPORT_NAME ${transport})
  target_compile_definitions(shardcheck_api_${transport} PRIVATE SHARDCHECK_TRANSPORT="${transport}")
endforeach()
