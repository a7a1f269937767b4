"""The programs in examples/, by name."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = {
    path.stem: path for path in sorted(FOLDER.glob("*/*.k"), key=lambda path: path.stem) if not path.is_symlink()
}
# Too slow for the tests that emulate or assemble every example. examples/test_recipes.py has them.
RECIPES = ["adamw", "block_scaled", "dropout", "fake_quant", "hadamard", "median", "moe", "nf4", "sample", "spiking"]
CORE = [path for name, path in EXAMPLES.items() if name not in RECIPES]
