"""dslc compiles tensor kernels written in index notation to Triton or TileLang."""
