"""The TileLang backend."""

from dslc.backends.tilelang.backend import TileLangBackend

__all__ = ["TileLangBackend"]
