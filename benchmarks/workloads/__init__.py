"""Kernels with their arguments and their meaning in PyTorch, for the benchmark and the tests of the examples."""
