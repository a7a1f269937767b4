"""The folder examples/ itself."""

import pytest
from shipped import EXAMPLES, FOLDER, RECIPES

from dslc.cli import main
from dslc.conform import survey

RELEASED = """add_rmsnorm binarize block_fp8 cast causal_conv compact contrast cross_entropy dequantize_int4 dilate
    embedding_bag experts histogram integral_image kv_write layer_norm_backward llama merge_attention moving_mean
    qk_norm_rope resize rmsnorm_fp8 rope rope_inplace rope_qk rows scans selective_scan silu_mul_quant transpose"""


def test_the_released_paths_lead_to_the_programs():
    paths = [FOLDER / f"{name}.k" for name in RELEASED.split()] + [FOLDER / f"recipes/{name}.k" for name in RECIPES]
    assert [path.read_text() for path in paths] == [EXAMPLES[path.stem].read_text() for path in paths]
    assert main(["check", *map(str, paths)]) == 0


@pytest.mark.parametrize("script", ["llama.py", "sequence_parallel.py"])
def test_the_released_scripts_are_there(script):
    assert (FOLDER / script).samefile(FOLDER / "models" / script)


def test_the_recipes_page_has_every_program():
    page = (FOLDER.parent / "docs/recipes.md").read_text()
    assert [path for path in EXAMPLES.values() if f"examples/{path.relative_to(FOLDER)})" not in page] == []


def test_a_folder_conforms_once_for_a_file_and_its_link(tmp_path):
    (tmp_path / "inside").mkdir()
    for name in ("inside/own.k", "outside.k"):
        (tmp_path / name).write_text("kernel negate(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }")
        (tmp_path / f"inside/to_{name.removeprefix('inside/')}").symlink_to(tmp_path / name)
    options = {"backends": ["reference"], "cases": [1], "compile_for_sm_100": False, "gradients": False}
    text = str(survey(tmp_path / "inside", **options))
    assert "/own.k" in text and "to_outside.k" in text and "to_own.k" not in text
