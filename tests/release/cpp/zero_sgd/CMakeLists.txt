cmake_minimum_required(VERSION 3.22)
project(zero_sgd CXX)

find_package(shardcheck REQUIRED)
find_package(GTest REQUIRED)

add_executable(zero_sgd_test zero_sgd_test.cpp)
target_link_libraries(zero_sgd_test PRIVATE shardcheck::shardcheck GTest::gtest)
if(TARGET shardcheck::mpi)
  target_link_libraries(zero_sgd_test PRIVATE shardcheck::mpi)
  target_compile_definitions(zero_sgd_test PRIVATE WITH_MPI)
endif()
