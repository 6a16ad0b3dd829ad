"""Lets scripts that were written for CUDA run on the CPU, and says where that differs."""
