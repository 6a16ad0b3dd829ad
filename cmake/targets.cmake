# Flags and helpers that every folder's target shares.

set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# Fused multiply-adds would make results depend on the compiler and the processor.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-ffp-contract=off>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>")
add_compile_definitions(EIGEN_NO_DEBUG)
if(SHARDCHECK_SANITIZE)
  add_compile_options(-fsanitize=${SHARDCHECK_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SHARDCHECK_SANITIZE})
endif()

# shardcheck_library(NAME DEPENDENCY...): the .cpp files of this folder as shardcheck_NAME.
function(shardcheck_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(shardcheck_${name} STATIC ${sources})
  target_include_directories(shardcheck_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(shardcheck_${name} PUBLIC ${ARGN})
endfunction()

# shardcheck_test(NAME DEPENDENCY...): the .cpp files of this folder as the program NAME_test.
function(shardcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests are quick to run and slow to compile.
  target_compile_options(${name}_test PRIVATE -O0)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
