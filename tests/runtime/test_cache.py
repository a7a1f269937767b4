import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dslc
from dslc import cache
from dslc.backends import BACKENDS
from dslc.runtime import binaries

HALVE = "kernel halve(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] / 3 }"


def compiles_in_a_new_process(card, **options):
    binaries._binaries.clear()
    before = card.backends["first"].compiled
    assert dslc.compile(HALVE, **options)(torch.full([4], 6.0)).tolist() == pytest.approx([2] * 4)
    return card.backends["first"].compiled > before


def test_code_is_compiled_again_only_when_what_makes_it_changes(card, monkeypatch):
    assert compiles_in_a_new_process(card)
    assert not compiles_in_a_new_process(card)
    assert compiles_in_a_new_process(card, fast_math=True)
    monkeypatch.setattr(card.backends["first"], "toolchain", lambda: "a later release")
    assert compiles_in_a_new_process(card)


def test_another_ptxas_is_another_toolchain(monkeypatch):
    before = BACKENDS["triton"].toolchain()
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", "/another/ptxas")
    assert BACKENDS["triton"].toolchain() != before


@pytest.mark.parametrize(
    ("name", "file"), [("triton", "compiler.py"), ("tilelang", "compilers.py"), ("triton", "../registers.py")]
)
def test_a_change_to_dslcs_own_compile_step_is_another_toolchain(name, file, tmp_path, monkeypatch):
    backend = BACKENDS[name]
    module, before = sys.modules[type(backend).__module__], backend.toolchain()
    for copy, addition in [(tmp_path / "same" / name, ""), (tmp_path / "mended" / name, "mended = True\n")]:
        shutil.copytree(Path(module.__file__).parents[1], copy.parent)
        (copy / file).write_text((copy / file).read_text() + addition)
        monkeypatch.setattr(module, "__file__", str(copy / "backend.py"))
        assert (backend.toolchain() == before) == (not addition)


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(card, empty_cache, damage):
    compiles_in_a_new_process(card)
    (entry,) = (empty_cache / "binaries").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles_in_a_new_process(card)
    assert not compiles_in_a_new_process(card)


def test_a_cache_that_cannot_be_written_only_costs_time(card, empty_cache):
    empty_cache.write_text("a file, which even root cannot make a folder in")
    assert compiles_in_a_new_process(card)
    assert compiles_in_a_new_process(card)


def python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def test_processes_that_write_one_entry_never_show_each_other_a_part(empty_cache):
    code = """if True:
        import sys
        from dslc.cache import keep, recall
        for _ in range(40):
            keep("kind", "key", sys.argv[1].encode() * 200_000)
            assert len(set(recall("kind", "key"))) == 1
    """
    assert [process.wait() for process in [python(code, digit) for digit in range(3)]] == [0, 0, 0]
    assert os.listdir(empty_cache / "kind") == ["key"]


def test_a_process_that_dies_in_mid_write_leaves_the_old_entry(empty_cache):
    cache.keep("kind", "key", b"old")
    code = """if True:
        import resource, signal
        from dslc.cache import keep
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        keep("kind", "key", bytes(100_000))
    """
    assert python(code).wait() < 0
    assert cache.recall("kind", "key") == b"old"


def test_a_warm_cache_loads_no_compiler(backend, empty_cache):
    cubin = dslc.load("examples/quantization/cast.k", backend=backend).emit("cubin")
    code = """if True:
        import sys
        from dslc.cli import main
        main(["examples/quantization/cast.k", "--backend", sys.argv[1], "--emit", "cubin", "-o", sys.argv[2]])
        print(sorted({"triton", "tilelang", "torch"} & set(sys.modules)))
    """
    assert python(code, backend, empty_cache / "cast.cubin").communicate()[0] == "[]\n"
    assert (empty_cache / "cast.cubin").read_bytes() == cubin
