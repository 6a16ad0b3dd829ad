cmake_minimum_required(VERSION 3.22)
project(shardcheck VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(SHARDCHECK_TESTS "Build the tests if GoogleTest is installed" ON)
set(SHARDCHECK_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=: address,undefined or thread")
option(SHARDCHECK_MPI "Build the mpi backend if MPI is installed" ON)
option(SHARDCHECK_CUDA "Build the nccl backend if CUDA and NCCL are installed" ON)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
# Headers only, for text encodings. The variables of its own package differ between versions.
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)
find_package(CLI11 2 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)

include(cmake/targets.cmake)

foreach(folder base core kernels engine sim real oracle check frontends reports cli)
  add_subdirectory(${folder})
endforeach()

include(cmake/install.cmake)

if(SHARDCHECK_TESTS)
  find_package(GTest)
  if(GTest_FOUND)
    enable_testing()
    add_subdirectory(tests)
  endif()
endif()
