shardcheck_library(conformance test SOURCES suites.cpp *_cases.cpp USES shardcheck_core GTest::gmock)
add_library(conformance_rank OBJECT rank_main.cpp)
target_link_libraries(conformance_rank PUBLIC shardcheck_conformance shardcheck_real)
shardcheck_use_profile(conformance_rank test)
