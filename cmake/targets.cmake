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

# Only sanitizer builds precompile headers: the ordinary build must notice a missing #include, and
# its commands must suit clang-tidy and ccache. A unity build would merge anonymous namespaces.
function(shardcheck_share_headers target kind)
  if(NOT SHARDCHECK_SANITIZE)
    return()
  endif()
  set(owner shardcheck_${kind}_headers)
  if(NOT TARGET ${owner})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${owner}.cpp CONTENT "")
    add_library(${owner} OBJECT ${PROJECT_BINARY_DIR}/${owner}.cpp)
    target_link_libraries(${owner} PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
    target_precompile_headers(${owner} PRIVATE
      <algorithm> <cmath> <filesystem> <fstream> <functional> <map> <memory> <mutex> <numeric>
      <optional> <set> <span> <sstream> <string> <thread> <unordered_map> <variant> <vector>
      <fmt/format.h> <nlohmann/json.hpp>)
    if(kind STREQUAL test)
      target_link_libraries(${owner} PRIVATE GTest::gmock)
      target_precompile_headers(${owner} PRIVATE <gmock/gmock.h>)
      target_compile_options(${owner} PRIVATE -O0)
    endif()
  endif()
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()

# shardcheck_library(NAME DEPENDENCY...): the .cpp files of this folder as shardcheck_NAME.
function(shardcheck_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(shardcheck_${name} STATIC ${sources})
  target_include_directories(shardcheck_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(shardcheck_${name} PUBLIC ${ARGN})
  shardcheck_share_headers(shardcheck_${name} library)
endfunction()

# shardcheck_test(NAME DEPENDENCY...): the .cpp files of this folder as the program NAME_test.
function(shardcheck_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests are quick to run and slow to compile.
  target_compile_options(${name}_test PRIVATE -O0)
  shardcheck_share_headers(${name}_test test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
