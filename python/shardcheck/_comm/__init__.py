"""Process groups and stores whose calls go to the C++ program."""
