shardcheck_test(base shardcheck_base Eigen3::Eigen)
