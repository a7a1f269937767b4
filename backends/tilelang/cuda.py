"""Runs TileLang on a printed kernel, to get CUDA C."""

import contextlib
import json
import linecache
import logging
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from types import CodeType
from typing import Any

from dslc.backends.base import Source
from dslc.backends.parsing import PARSING, readable_code
from dslc.backends.tilelang.compilers import INSTALL_NVCC
from dslc.backends.tilelang.versions import MISSING, WORKING, tilelang_version
from dslc.cache import cache_key, cached, files_key
from dslc.errors import ToolchainError
from dslc.program.depth import deep_recursion, without_collections
from dslc.threads import fork_waiting_lock

_INCLUDE = re.compile(r"^#include <(tl_templates/cuda/.*|cuda\.h|math_constants\.h)>\n", re.MULTILINE)
# TileLang's tracer and its passes each keep global state. The passes are C++, and so can run beside the tracer.
_tracing, _lowering = fork_waiting_lock(), fork_waiting_lock()
_helpers: dict[str, Any] = {"__name__": "dslc_kernel"}  # each is defined once, since a macro takes a while


@dataclass(frozen=True)
class Cuda:
    text: str
    entry: str
    shared_bytes: int
    parameters: list[int | None]  # positions in `Kernel.parameters`; None is the number of blocks, which is never read

    @property
    def without_includes(self) -> str:
        """The text without TileLang's headers. They take seconds to compile, and ours have the little that is used."""
        rest = _INCLUDE.sub("", self.text)
        if stray := re.search(r"^\s*#\s*include.*", rest, re.MULTILINE):
            raise _unfamiliar(f"it has `{stray[0].strip()}`")
        if not re.search(rf"__global__ .*\b{self.entry}\(.*{{$", rest, re.MULTILINE):
            raise _unfamiliar(f"it does not define {self.entry}")
        return rest

    def in_clusters_of(self, blocks: int) -> str:
        """As `without_includes`. TileLang leaves the size of a cluster to its own launcher."""
        attribute = f" __attribute__((cluster_dims({blocks}, 1, 1)))" * (blocks > 1)
        return self.without_includes.replace("__global__", f"__global__{attribute}")


def _unfamiliar(problem: str) -> ToolchainError:
    return ToolchainError(f"dslc cannot use the CUDA that TileLang {tilelang_version()} gave: {problem}. {WORKING}")


def to_cuda(source: Source, name: str, arch: str, *, per_thread: bool = True) -> Cuda:
    """The CUDA C of the function `name` in `source`."""

    def make() -> bytes:
        with deep_recursion(), without_collections(), _blaming_the_version(name):
            function = trace(source, name)
            return json.dumps(asdict(_lower(function, arch, per_thread=per_thread))).encode()

    key = cache_key(tilelang_version(), files_key(__file__, "cuda.py"), arch, name, str(source))
    return Cuda(**json.loads(cached("tilelang-cuda", key, make)))


def build_with_jit(source: Source, name: str, arch: str) -> None:
    """Compiles as a standalone module does: with TileLang's own headers, its own choice of nvcc, and host code."""
    tilelang = _tilelang()
    with _blaming_the_version(name):
        function = trace(source, name)
    with _lowering, _quietly_and_afresh(tilelang):
        try:
            tilelang.compile(function, target=_target(arch), execution_backend="tvm_ffi")
        except (RuntimeError, OSError) as error:
            lines = str(error).strip().splitlines()  # with all of the CUDA
            cause = next((line for line in lines if re.search(r"\b(error|fatal) *: ", line)), lines[-1])
            raise ToolchainError(
                f"TileLang's JIT needs g++ and an nvcc that knows {arch}, and failed with the CUDA in "
                f"{tilelang.env.CUDA_HOME or 'no folder'} ({cause.strip()}): set CUDA_HOME, or {INSTALL_NVCC}"
            ) from error


def trace(source: Source, name: str) -> Any:
    """TileLang's PrimFunc for the function `name`."""
    with _tracing, _without_spans(_tilelang()), PARSING:
        for helper in (*source.imports, *source.helpers):
            _define(helper)
        namespace = dict(_helpers)
        with _readable(source.definition) as code:
            exec(code, namespace)
            return namespace[name](**dict(source.settings))


@cache
def _tilelang() -> Any:
    tilelang_version()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            import tilelang
    except (ImportError, OSError) as error:
        raise ToolchainError(f"{MISSING} ({error})") from error
    logging.getLogger("tilelang").handlers = [logging.StreamHandler()]  # its own writes to standard output
    return tilelang


@contextlib.contextmanager
def _blaming_the_version(name: str) -> Iterator[None]:
    """TileLang changes its interface from one version to the next, and raises errors of any class."""
    try:
        yield
    except ToolchainError:
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise ToolchainError(f"TileLang {tilelang_version()} failed on {name} ({problem}). {WORKING}") from error


@contextlib.contextmanager
def _quietly_and_afresh(tilelang: Any) -> Iterator[None]:
    logger = logging.getLogger("tilelang")
    with contextlib.ExitStack() as undo:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if tilelang.is_cache_enabled():
            undo.callback(tilelang.enable_cache)
            tilelang.disable_cache()
        yield


@contextlib.contextmanager
def _without_spans(tilelang: Any) -> Iterator[None]:
    """Marking each statement with its Python line takes much of the time of tracing."""
    before = getattr(tilelang.env, "TILELANG_ENABLE_IR_SPAN", "0")  # older versions mark nothing
    tilelang.env.TILELANG_ENABLE_IR_SPAN = "0"
    try:
        yield
    finally:
        tilelang.env.TILELANG_ENABLE_IR_SPAN = before


@cache
def _define(helper: str) -> None:
    with _readable(helper) as code:
        exec(code, _helpers)


@contextlib.contextmanager
def _readable(code: str) -> Iterator[CodeType]:
    """TileLang needs a function's text only while it decorates it."""
    try:
        compiled = readable_code(code)
    except SyntaxError as error:  # Python compiles at most 20 nested loops
        raise ToolchainError(f"TileLang cannot trace this kernel: {error.msg}") from error
    try:
        yield compiled
    finally:
        linecache.cache.pop(compiled.co_filename, None)


class _Shortcut:
    """Skips the slowest passes, which have nothing to do here: no index is negative, and no tile is lowered."""

    def __init__(self) -> None:
        self._skipped = {
            "tl.LegalizeNegativeIndex",
            "tl.AddWrapperForSingleBufStore",
            "tirx.RemoveNoOp",  # CUDA does this and the next itself
            "s_tir.HoistIfThenElse",
        }

    def should_run(self, _module: Any, info: Any) -> bool:
        runs = info.name not in self._skipped
        if info.name == "tl.Simplify":
            self._skipped.add(info.name)
        return runs


def _target(arch: str) -> Any:
    return _tilelang().tvm.target.Target({"kind": "cuda", "arch": arch})


def _lower(function: Any, arch: str, *, per_thread: bool) -> Cuda:
    tilelang, target = _tilelang(), _target(arch)
    config = function.attrs["tilelang_pass_configs"]
    shortcut = tilelang.tvm.instrument.pass_instrument(_Shortcut)()
    passes = tilelang.tvm.transform.PassContext(opt_level=3, config=config, instruments=[shortcut] * per_thread)
    with _lowering, passes, target:
        artifact = tilelang.lower(function, target=target)
    [device] = artifact.device_mod.functions.values()
    positions = {parameter.name: position for position, parameter in enumerate(list(function.params)[1:])}
    assert len(positions) == len(function.params) - 1, "TileLang gave two parameters one name"
    return Cuda(
        artifact.kernel_source,
        str(device.attrs["global_symbol"]),
        int(device.attrs.get("dyn_shared_memory_buf", 0)),
        [positions.get(parameter.name) for parameter in device.params],
    )
