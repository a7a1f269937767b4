"""The backends, by name."""

from dslc.backends.base import Backend
from dslc.backends.tilelang import TileLangBackend
from dslc.backends.triton import TritonBackend

BACKENDS: dict[str, Backend] = {}


def register(backend: Backend) -> None:
    """Makes a backend available to the API, the command line and the conformance suite."""
    BACKENDS[backend.name] = backend


register(TritonBackend())
register(TileLangBackend())
