"""Schedules as text: printing them, pinning them, and refusing wrong ones."""

import pickle
from dataclasses import fields

import pytest
import torch

import dslc
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.plan.schedule_text import read_schedules, show_schedule

CENTRE = """kernel centre(x: f32[M, N]) -> (y: f32[M, N]) {
    middle[m] = mean(x[m, n] for n)
    y[m, n] = x[m, n] - middle[m]
}"""
NEGATE = "kernel negate(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = -x[m, n] }"
LAUNCH = '[[negate.launch]]\nstatements = ["y"]\n'


def test_every_field_and_any_name_survive_the_text():
    tiles = (("n.2", Shape(2, 32, 4)), ("é", Shape()))
    launch = LaunchSchedule(("y", "y.2"), ("é",), False, (("é", 2),), True, False, tiles, 4, True)
    assert all(getattr(launch, field.name) is not None for field in fields(launch))
    choices = (('split "y"\\', 4), ("inline t", True), ("scan", "chunks"))
    schedule = Schedule("triton", choices, (launch, LaunchSchedule(("z",), tiles=())))
    assert read_schedules(show_schedule("größe", schedule)) == {"größe": schedule}


@pytest.mark.parametrize("sizes", [{"M": 4096, "N": 1024}, {"M": 2, "N": 2**22}])
def test_printing_and_then_pinning_gives_the_same_code(backend, sizes):
    free = dslc.compile(CENTRE, backend=backend)
    pinned = dslc.compile(CENTRE, schedule=free.emit("schedule", defines=sizes))
    assert pinned.backend == backend
    for form in ("schedule", "ir", "source"):
        assert pinned.emit(form, defines=sizes) == free.emit(form, defines=sizes)


def test_a_launch_that_needs_saved_reads_can_be_pinned():
    path = "benchmarks/programs/field/sv_gdn_step.k"
    sizes = {"B": 4, "H": 32, "HK": 16, "S": 64}
    text = dslc.load(path).emit("schedule", arch="sm_90", defines=sizes)
    assert dslc.load(path, schedule=text).emit("schedule", arch="sm_90", defines=sizes) == text


def test_statements_that_cannot_share_a_launch_are_refused():
    source = """kernel k(x: f32[N]) -> (y: f32[N], w: f32[N], z: f32[N]) {
        y[i] = -x[i]
        w[i] = y[N - 1 - i]
        z[i] = w[N - 1 - i]
    }"""
    text = '[k]\nlaunch = [{ statements = ["y", "z"] }, { statements = ["w"] }]'
    with pytest.raises(dslc.ArgumentError, match="z cannot share a launch with y: it must come after w"):
        dslc.compile(source, schedule=text).emit("ir")


def test_a_launch_without_statements_takes_all_that_no_other_names():
    source = """kernel k(x: f32[M, N]) -> (y: f32[M], z: f32[N], w: f32[M]) {
        y[m] = max(x[m, n] for n); z[n] = x[0, n]; w[m] = 1
    }"""
    text = '[k]\nlaunch = [{ statements = ["z"] }, { tiles.n.threads = 512 }]'
    plan = dslc.compile(source, schedule=text).emit("plan", defines={"M": 4096, "N": 4096})
    first, second = plan.split("launch 2")
    assert "w[m] = 1" in first and "512 threads" in first and "z[n]" in second and "2 launches" in plan


def test_a_schedule_serves_other_classes_of_arguments(backend, device):
    text = dslc.compile(CENTRE, backend=backend).emit("schedule", defines={"M": 4096, "N": 64})
    x = torch.randn(301, 3, generator=torch.Generator().manual_seed(0)).to(device).T
    torch.testing.assert_close(dslc.compile(CENTRE, schedule=text)(x), x - x.mean(1, keepdim=True))


@pytest.mark.parametrize(("printed_for", "pinned_on"), [("sm_100", "sm_90"), ("sm_86", "sm_100")])
def test_a_schedule_serves_other_cards(printed_for, pinned_on):
    path, sizes = "benchmarks/programs/fresh/fr_reverse_kl.k", {"T": 2048, "V": 4096}
    text = dslc.load(path, backend="triton").emit("schedule", defines=sizes, arch=printed_for)
    again = dslc.load(path, schedule=text).emit("schedule", defines=sizes, arch=pinned_on)
    assert again.partition("[[")[2] == text.partition("[[")[2]


def test_a_call_that_the_schedule_does_not_suit_is_refused(device):
    negate = dslc.compile(NEGATE, backend="triton", schedule=LAUNCH + "flatten = true")
    x = torch.ones(32, 8, device=device)
    assert torch.equal(negate(x), -x)
    with pytest.raises(dslc.ArgumentError, match=r"cannot be flattened.*contiguous"):
        negate(x[:, :5])


@pytest.mark.parametrize("pin", ["tiles.n.threads = 1024", "flatten = true"])
def test_only_the_planned_variant_of_a_module_is_pinned(pin):
    def variants(**options):
        parts = dslc.compile(NEGATE, **options).emit("source").split("\n\n\n")
        return [next(part for part in parts if f"def negate_{kind}kernel(" in part) for kind in ("", "general_")]

    (planned, general), (free, free_general) = variants(schedule=LAUNCH + pin), variants()
    assert planned != free and general == free_general


def test_a_schedule_is_read_once_and_is_part_of_the_kernels_identity(tmp_path):
    (path := tmp_path / "negate.toml").write_text(LAUNCH + "tiles.n.threads = 1024")
    pinned, by_name, free = (dslc.compile(NEGATE, schedule=each) for each in (path, str(path), None))
    path.unlink()
    copy = pickle.loads(pickle.dumps(pinned))
    assert copy.emit("ir") == pinned.emit("ir") != free.emit("ir")
    assert copy.op.name() == by_name.op.name() == pinned.op.name() != free.op.name()


def test_without_a_schedule_an_operator_keeps_the_name_that_exported_programs_hold():
    assert dslc.compile(NEGATE).op.name() == "dslc::negate_bf8bffa71b"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("[negate\n", {}, "not TOML.*line 1"),
        ('backend = "triton"\n', {}, "named after a kernel"),
        ("[negat]\n", {}, "no kernel called negat, only negate"),
        ("\n", {}, "no table for negate"),
        ("[negate]\nbakend = 1", {}, "unknown key bakend; it takes backend, choices, launch"),
        ('[negate]\nbackend = "cuda"', {}, "must be one of triton, tilelang"),
        ('[negate]\nbackend = "triton"', {"backend": "tilelang"}, "is for the triton backend"),
        ("[negate.choices]\nsplit = 1.5", {}, r"choices.split must be .* got 1.5"),
        ("[negate.choices]\nsplit = 2", {}, "no choice 'split'"),
        ("[negate.launch]\n", {}, "launch must be an array"),
        ("[[negate.launch]]\n" * 2, {}, "must name their statements"),
        (LAUNCH * 2, {}, "statement y twice"),
        (LAUNCH.replace('"y"', '"z"'), {}, "no statement z"),
        (LAUNCH + "flatten = 1", {}, r"launch\[1\].flatten must be true or false"),
        (LAUNCH + "tiles.n.threads = true", {}, "tiles.n.threads must be an integer"),
        (LAUNCH + "tiles.n.warps = 2", {}, "unknown key warps"),
        (LAUNCH + "tiles.n.threads = 48", {}, "powers of two"),
        (LAUNCH + "tiles.n.threads = 2048", {}, "at most 1024"),
        (LAUNCH + "tiles.k.threads = 2", {}, "no index k"),
        (LAUNCH, {"tune": True}, "only the backend"),
        (3, {}, "a path or TOML text, got int"),
    ],
)
def test_a_wrong_schedule_is_told_why(text, options, message):
    with pytest.raises(dslc.ArgumentError, match=message):
        dslc.compile(NEGATE, schedule=text, **options).emit("ir")


@pytest.mark.parametrize(
    ("schedule", "error"), [(None, dslc.CompileError), ("[[f.launch]]\nflatten = false", dslc.ArgumentError)]
)
def test_a_launch_without_legal_tiles_says_why(monkeypatch, schedule, error):
    monkeypatch.setattr("dslc.plan.launch.layout._MOST_HELD", 0)
    kernel = dslc.compile("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }", backend="triton", schedule=schedule)
    with pytest.raises(error, match="no legal tiles: a thread would hold"):
        kernel.emit("plan")
