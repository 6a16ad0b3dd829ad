shardcheck_test(core shardcheck_config shardcheck_engine Eigen3::Eigen)
