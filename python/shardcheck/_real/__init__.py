"""Real ranks: PyTorch makes their groups and calls, and shardcheck only watches."""
