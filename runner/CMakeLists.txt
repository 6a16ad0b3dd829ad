shardcheck_library(runner shardcheck_check shardcheck_config shardcheck_engine shardcheck_kernels
                   shardcheck_oracle shardcheck_real shardcheck_sim)
