include(GoogleTest)
add_custom_target(test-programs)

# Tests are quick to run and slow to compile.
shardcheck_profile(test OPTIONS -O0 HEADERS <gmock/gmock.h> LIBRARIES GTest::gmock)

# shardcheck_test(NAME DEPENDENCY...): the .cpp files of this folder as the program NAME_test.
function(shardcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  shardcheck_use_profile(${name}_test test)
  add_dependencies(test-programs ${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

file(GLOB_RECURSE suites CONFIGURE_DEPENDS CMakeLists.txt)
list(REMOVE_ITEM suites ${CMAKE_CURRENT_LIST_FILE})
list(FILTER suites EXCLUDE REGEX /tests/release/cpp/)  # users' projects, built against an install
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
