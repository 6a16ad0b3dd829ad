"""What shardcheck must know of each training framework."""
