"""`dslc FILE`, and what all subcommands share."""

import contextlib
import os
import pty
import shutil
import subprocess
import sys
import tracemalloc
from importlib import metadata
from pathlib import Path

import pytest

import dslc
from dslc.cli.entry import SUBCOMMANDS

ROPE = "examples/attention/rope.k"
WRONG = b"kernel f(x: f32[N]) -> (y: f32[N]) {\n    y[i] = z[i]\n}\n"


def test_the_default_is_a_triton_module_as_the_api_gives_it(dslc_command):
    done = dslc_command(ROPE)
    assert (done.status, done.err) == (0, "")
    assert done.out == dslc.load(ROPE, backend="triton").emit("source", arch="sm_100")
    assert "def rope(x, pos, cache, *, out=None):" in done.out
    assert dslc_command("-", stdin=Path(ROPE).read_bytes()).out == done.out.replace(ROPE, "<stdin>")


def test_defines_go_to_the_kernels_that_have_them(dslc_command):
    everything = dslc_command("-D", "V=100", "examples/norms/rows.k", "-DE=f16", "--emit", "kernel").out
    assert all(f"def {name}(" in everything for name in ("rmsnorm", "softmax", "greedy"))
    assert "torch.float16" in everything
    assert "def rmsnorm(" not in dslc_command("examples/norms/rows.k", "--kernel", "softmax", "--emit", "kernel").out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--emit", "ir"], "program cast[In = f32, Out = f8e4m3]"),
        (["--emit", "plan", "-D", "N=1000"], "N=1000"),
        (["--emit", "ptx"], ".target sm_100"),
        (["--emit", "ptx", "--arch", "sm_90"], ".target sm_90"),
        (["--emit", "cuda", "--backend", "tilelang"], "__global__"),
        (["--fast-math"], "with fast math"),
    ],
)
def test_each_form(dslc_command, options, expected):
    assert expected in dslc_command("examples/quantization/cast.k", *options).out


def test_one_launch_of_several(dslc_command):
    whole, second = (
        dslc_command("examples/routing/histogram.k", "--emit", "ir", *more).out for more in ([], ["--launch", 2])
    )
    assert second.split("\n\n", 1)[1] in whole
    assert len(second) < len(whole)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required: FILE"),
        (["missing.k"], "missing.k: No such file"),
        (["chek"], "neither a file nor a command"),
        (["examples"], "Is a directory"),
        ([ROPE, "--backend", "cuda"], "invalid choice"),
        ([ROPE, "--arch", "hopper"], "arch: expected"),
        ([ROPE, "--emit", "cuda"], "tilelang"),
        ([ROPE, "--kernel", "nope"], "only rope"),
        ([ROPE, "-D", "T"], "NAME=VALUE"),
        ([ROPE, "-D", "Q=1"], "nothing is called Q"),
        ([ROPE, "-D", "E=f17"], "E: expected one of the dtypes"),
        ([ROPE, "-D", "T=many"], "T: expected an integer"),
        ([ROPE, "-D", "T=-1"], "negative"),
        ([ROPE, "--emit", "ir", "--launch", "2"], "from 1 to 1"),
        ([ROPE, "-o", "examples"], "a folder"),
        ([ROPE, "-o", "missing/rope.py"], "no folder missing"),
        (["examples/norms/rows.k", "--emit", "cubin"], "--kernel"),
    ],
)
def test_a_wrong_command_line_exits_with_2(dslc_command, words, message):
    done = dslc_command(*words)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_file_without_a_kernel_is_a_wrong_program(dslc_command, tmp_path):
    (source := tmp_path / "helpers.k").write_text("fn twice(v) = 2 * v")
    done = dslc_command(str(source))
    assert (done.status, done.out) == (1, "")
    assert "defines no kernel" in done.err


def test_output_is_whole_or_untouched_and_never_the_source(dslc_command, tmp_path):
    source, target, link = Path(shutil.copy(ROPE, tmp_path)), tmp_path / "rope.py", tmp_path / "link"
    link.symlink_to(source)
    for path in (source, link):
        assert "overwrite the source" in dslc_command(source, "-o", path).err
    assert source.read_bytes() == Path(ROPE).read_bytes()
    target.write_text("old")
    target.chmod(0o640)
    assert dslc_command("-", "-o", target, stdin=WRONG).status == 1
    assert target.read_text() == "old"
    assert dslc_command(source, "-o", target).out == ""
    assert "def rope(" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link", "rope.k", "rope.py"]


def test_check_goes_through_every_file(dslc_command, tmp_path):
    assert vars(dslc_command("check", ROPE, "examples/norms/rows.k")) == {"status": 0, "out": "", "err": ""}
    (wrong := tmp_path / "wrong.k").write_bytes(WRONG)
    done = dslc_command("check", wrong, ROPE, "-", stdin=WRONG)
    assert (done.status, done.out) == (1, "")
    assert f"{wrong}:2:12: error" in done.err
    assert "<stdin>:2:12: error" in done.err
    assert dslc_command("check", "missing.k", wrong).status == 2


def test_fmt_rewrites_checks_and_filters(dslc_command, tmp_path):
    (path := tmp_path / "f.k").write_bytes(messy := b"kernel f(x:f32[N])->(y:f32[N]){y[i]=x[i]  # same\n}")
    assert dslc_command("fmt", "--check", path).status == 1
    assert path.read_bytes() == messy
    assert dslc_command("fmt", path).status == 0
    assert "    y[i] = x[i]  # same\n" in path.read_text()
    assert dslc_command("fmt", "--check", path).status == 0
    assert dslc_command("fmt", "-", stdin=messy).out == path.read_text()
    path.write_text("kernel f(")
    assert dslc_command("fmt", path).status == 1
    assert path.read_text() == "kernel f("


@pytest.mark.parametrize("command", ["", *SUBCOMMANDS])
def test_help_has_examples(dslc_command, command):
    done = dslc_command(*command.split(), "--help")
    assert done.status == 0
    assert f"  dslc {command}" in done.out.split("options:")[1]


def test_version(dslc_command):
    assert dslc_command("--version").out == f"dslc {metadata.version('dslc')}\n"


def test_checking_and_printing_source_load_no_heavy_package():
    code = f"""if True:
        import sys
        from dslc.cli import main
        assert main(["check", "{ROPE}"]) == main(["{ROPE}"]) == main(["{ROPE}", "--backend", "tilelang"]) == 0
        assert not {{"torch", "triton", "tilelang", "numpy", "pygments"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("no_colour", ["", "1"])
@pytest.mark.parametrize(("command", "source"), [("check", WRONG), ("fmt", WRONG)])
def test_a_terminal_gets_colour_unless_it_is_turned_off(command, source, no_colour):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_colour, "TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-m", "dslc", command, "-"], input=source, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"z" in shown
    assert (b"\x1b[" in shown) == (not no_colour)


@pytest.mark.parametrize("command", [[], ["check"], ["fmt"], ["run"], ["conform"]])
def test_a_huge_file_is_refused_without_being_read_whole(dslc_command, tmp_path, command):
    with (path := tmp_path / "huge.k").open("wb") as file:
        file.truncate(2**28)
    tracemalloc.start()
    try:
        done = dslc_command(*command, path)
        with pytest.raises(dslc.CompileError, match="larger than the limit"):
            dslc.load(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (done.status, "larger than the limit" in done.err) == (1, True)
    assert peak < 2**27
