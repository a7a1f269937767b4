"""Checks a file, and turns each of its kernels into typed Programs."""

from dslc.check.module import Definition, Module, read

__all__ = ["Definition", "Module", "read"]
