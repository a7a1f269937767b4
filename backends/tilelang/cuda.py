"""Runs TileLang on a printed kernel, to get CUDA C."""

import contextlib
import gc
import json
import linecache
import logging
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from dslc.backends.base import Source
from dslc.backends.parsing import PARSING
from dslc.cache import cache_key, cached, files_key
from dslc.errors import ToolchainError
from dslc.program.depth import deep_recursion
from dslc.threads import fork_waiting_lock

_MISSING = "the tilelang backend needs TileLang: pip install tilelang==0.1.16"
_lock = fork_waiting_lock()  # TileLang's tracer and passes keep global state
_helpers: dict[str, Any] = {"__name__": "dslc_kernel"}  # each is defined once, since a macro takes a while


@dataclass(frozen=True)
class Cuda:
    text: str
    entry: str
    shared_bytes: int
    parameters: list[int | None]  # positions in `Kernel.parameters`; None is the number of blocks, which is never read

    @property
    def without_includes(self) -> str:
        """The text after TileLang's headers. They take seconds to compile, and ours have the little that is used."""
        _, _, rest = self.text.partition("cuda_bf16_fallbacks.cuh>\n#endif\n")
        return rest


@cache
def tilelang_version() -> str:
    from importlib import metadata  # slow to import, and printing does without

    try:
        return metadata.version("tilelang")
    except metadata.PackageNotFoundError:
        raise ToolchainError(_MISSING) from None


def to_cuda(source: Source, name: str, arch: str) -> Cuda:
    """The CUDA C of the function `name` in `source`."""

    def make() -> bytes:
        with _lock, deep_recursion(), _without_collections():
            return json.dumps(asdict(_lower(trace(source, name), arch))).encode()

    key = cache_key(tilelang_version(), files_key(__file__, "cuda.py"), arch, name, str(source))
    return Cuda(**json.loads(cached("tilelang-cuda", key, make)))


def trace(source: Source, name: str) -> Any:
    """TileLang's PrimFunc for the function `name`."""
    with _without_spans(_tilelang()), PARSING:
        for helper in (*source.imports, *source.helpers):
            _define(helper)
        namespace = dict(_helpers)
        _execute(source.definition, namespace)
    return namespace[name]


@cache
def _tilelang() -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            import tilelang
    except ImportError as error:
        raise ToolchainError(f"{_MISSING} ({error})") from error
    logging.getLogger("tilelang").handlers = [logging.StreamHandler()]  # its own writes to standard output
    return tilelang


@contextlib.contextmanager
def _without_spans(tilelang: Any) -> Iterator[None]:
    """Marking each statement with its Python line takes much of the time of tracing."""
    before, tilelang.env.TILELANG_ENABLE_IR_SPAN = tilelang.env.TILELANG_ENABLE_IR_SPAN, "0"
    try:
        yield
    finally:
        tilelang.env.TILELANG_ENABLE_IR_SPAN = before


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Tracing makes objects enough to set off full collections, each of which walks all that torch has loaded."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _define(helper: str) -> None:
    _execute(helper, _helpers)


def _execute(code: str, namespace: dict[str, Any]) -> None:
    """TileLang reads a function's text back when it is decorated."""
    file = f"<dslc {cache_key(code)}>"
    linecache.cache[file] = (len(code), None, f"{code}\n".splitlines(keepends=True), file)
    try:
        exec(compile(code, file, "exec"), namespace)
    except SyntaxError as error:  # Python compiles at most 20 nested loops
        raise ToolchainError(f"TileLang cannot trace this kernel: {error.msg}") from error
    finally:
        linecache.cache.pop(file, None)


class _Shortcut:
    """Skips the slowest passes, which have nothing to do here: no index is negative, and no tile is lowered."""

    def __init__(self) -> None:
        self._skipped = {"tl.LegalizeNegativeIndex"}

    def should_run(self, _module: Any, info: Any) -> bool:
        runs = info.name not in self._skipped
        if info.name == "tl.Simplify":
            self._skipped.add(info.name)
        return runs


def _lower(function: Any, arch: str) -> Cuda:
    tilelang = _tilelang()
    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": arch})
    config = function.attrs["tilelang_pass_configs"]
    shortcut = tilelang.tvm.instrument.pass_instrument(_Shortcut)()
    with tilelang.tvm.transform.PassContext(opt_level=3, config=config, instruments=[shortcut]), target:
        artifact = tilelang.lower(function, target=target)
    [device] = artifact.device_mod.functions.values()
    positions = {parameter.name: position for position, parameter in enumerate(list(function.params)[1:])}
    return Cuda(
        artifact.kernel_source,
        str(device.attrs["global_symbol"]),
        int(device.attrs.get("dyn_shared_memory_buf", 0)),
        [positions.get(parameter.name) for parameter in device.params],
    )
