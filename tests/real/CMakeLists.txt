shardcheck_test(real shardcheck_scenario shardcheck_conformance)

# conformance-rank-NAME runs the suites on one transport.
set(transports ${SHARDCHECK_TRANSPORTS})

if(nccl IN_LIST transports)
  # Everything of the nccl backend but NVIDIA's libraries and the compiled kernels.
  file(GLOB sources CONFIGURE_DEPENDS double/*.cpp)
  add_library(gpu_double OBJECT ${sources})
  target_link_libraries(gpu_double PUBLIC shardcheck_gpu_host)
  target_compile_options(gpu_double PRIVATE -O1)
  add_library(shardcheck_double INTERFACE)
  target_link_libraries(shardcheck_double INTERFACE $<TARGET_OBJECTS:gpu_double> gpu_double)
  add_executable(double-rank)
  target_link_libraries(double-rank PRIVATE rank_main shardcheck_double)
  list(APPEND transports double)
endif()

foreach(transport ${transports})
  add_executable(conformance-rank-${transport})
  target_link_libraries(conformance-rank-${transport} PRIVATE conformance_rank
                        shardcheck_${transport})
  add_dependencies(real_test conformance-rank-${transport})
endforeach()
