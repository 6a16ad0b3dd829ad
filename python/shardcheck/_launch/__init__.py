"""The fork server, and the life of each process that it forks."""
