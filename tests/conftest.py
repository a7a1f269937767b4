import pytest
import torch

from dslc.backends import BACKENDS


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_runtest_teardown():
    """Workers share one card, and each would keep the memory of its largest test."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def device():
    """Where kernels run: on the GPU if there is one, else in emulation."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=list(BACKENDS))
def backend(request):
    return request.param
