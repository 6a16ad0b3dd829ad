# Only tools/fuzz builds these: they need clang.
foreach(reader Pickle Json Log)
  string(TOLOWER fuzz_${reader} target)
  add_executable(${target} EXCLUDE_FROM_ALL fuzz_reader.cpp)
  target_compile_definitions(${target} PRIVATE SHARDCHECK_FUZZED=k${reader})
  target_link_libraries(${target} PRIVATE shardcheck_traces shardcheck_check)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
