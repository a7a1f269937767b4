"""Times dslc's kernels beside PyTorch and the card's copy bandwidth: `python -m benchmarks --help`."""
