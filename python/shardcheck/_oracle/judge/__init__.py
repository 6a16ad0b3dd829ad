"""Works out what the journals should hold. It runs in rank 0, once the script has ended there."""
