"""Prints kernels as a Python module that needs only torch and its backend."""
