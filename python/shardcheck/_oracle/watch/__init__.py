"""Follows the training in one process, and writes its journal. Nothing here compares anything."""
