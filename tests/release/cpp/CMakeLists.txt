cmake_minimum_required(VERSION 3.22)
project(released_users CXX)

add_subdirectory(zero_sgd)

find_package(shardcheck 0.1 REQUIRED)
add_executable(every_name every_name.cpp)
target_link_libraries(every_name PRIVATE shardcheck::shardcheck)
# Only linked, since running it on this backend takes a GPU.
if(WITH_NCCL)
  target_link_libraries(every_name PRIVATE shardcheck::nccl)
endif()
