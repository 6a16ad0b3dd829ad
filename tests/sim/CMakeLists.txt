shardcheck_test(sim shardcheck_sim)
