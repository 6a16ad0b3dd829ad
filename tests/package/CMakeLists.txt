# test_install.py builds the example. This target only tells clang-tidy its flags.
add_library(example_flags OBJECT EXCLUDE_FROM_ALL
            ${PROJECT_SOURCE_DIR}/examples/zero_sgd/zero_sgd_test.cpp)
target_link_libraries(example_flags PRIVATE shardcheck_api GTest::gtest)
