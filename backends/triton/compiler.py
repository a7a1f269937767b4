"""Compiles printed source with Triton, for a card that need not be present.

This runs the stages of `triton.compile` without its disk cache. dslc has its own, and Triton's fails in a read-only
folder and takes a third of a second to hash the compiler.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource, make_backend

from dslc.backends.base import Binary, Source
from dslc.backends.parsing import PARSING, readable_code
from dslc.backends.registers import with_room_for_loads
from dslc.backends.triton.helpers import IS_BLACKWELL
from dslc.backends.triton.interface import (
    KNOWN_MULTIPLE,
    launch_options,
    misleading_addresses,
    parameter_name,
    promised_multiple,
    tile_sizes,
)
from dslc.errors import ToolchainError
from dslc.plan.cost.cards import WARP, card_for
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Kernel


def binary(kernel: Kernel, source: Source, arch: str) -> Binary:
    try:
        made = _compile(kernel, source, arch, "cubin")
    except ToolchainError as error:
        # Triton 3.6 can break its own IR while it drops conversions between layouts. Other warps have other layouts.
        if "PassManager::run failed" not in str(error) or kernel.threads == WARP:
            raise
        return binary(replace(kernel, threads=kernel.threads // 2), source, arch)
    # After the kernel's own parameters come pointers to scratch memory, which nothing that is printed here uses.
    own = range(len(kernel.parameters))
    declared = len(re.findall(rf"\.param .*\b{made['name']}_param_\d+\b(?!\])", made["ptx"]))
    parameters = (*own, *[None] * (declared - len(own)))
    cubin = with_room_for_loads(made["cubin"], kernel, card_for(arch), partial(_assembled, made["ptx"], kernel, arch))
    return Binary(cubin, made["name"], kernel.threads, made["shared"], parameters)


def _assembled(ptx: str, kernel: Kernel, arch: str, blocks: int) -> bytes:
    """Triton's last stage again, with a promise of how many blocks will share a multiprocessor."""
    promised = re.sub(r"^\.(reqntid|maxntid) .*", rf"\g<0>\n.minnctapersm {blocks}", ptx, count=1, flags=re.MULTILINE)
    backend, stages = make_backend(GPUTarget("cuda", _capability(arch), WARP)), dict[str, Any]()
    backend.add_stages(stages, backend.parse_options(launch_options(kernel)), Language.TRITON)
    return bytes(stages["cubin"](promised, {}))


def _capability(arch: str) -> int:
    return int(arch.removeprefix("sm_").removesuffix("a"))


def assembly(kernel: Kernel, source: Source, arch: str, form: str) -> str:
    return str(_compile(kernel, source, arch, form)[form])


def jit_function(source: Source | str, name: str) -> Any:
    module = {"__name__": name}
    exec(readable_code(str(source)), module)
    return module[name]


@dataclass(frozen=True)
class _Job:
    source: Source
    name: str
    aligned: list[int]  # the parameters that are multiples of KNOWN_MULTIPLE
    sizes: dict[str, int]
    options: dict[str, int | bool]
    arch: str
    last: str  # stage


def _compile(kernel: Kernel, source: Source, arch: str, last: str) -> dict[str, Any]:
    hidden = misleading_addresses(kernel)
    aligned = [
        at
        for at, parameter in enumerate(kernel.parameters)
        if promised_multiple(parameter) >= KNOWN_MULTIPLE and parameter_name(parameter) not in hidden
    ]
    options = launch_options(kernel) | {"sanitize_overflow": False}
    job = _Job(source, kernel.name, aligned, tile_sizes(kernel), options, arch, last)
    is_interpreting = triton.knobs.runtime.interpret or not isinstance(triton.language.sum, triton.JITFunction)
    return _run_elsewhere(job) if is_interpreting else _run(job)


def _run_elsewhere(job: _Job) -> dict[str, Any]:
    """With TRITON_INTERPRET, even Triton's own functions are interpreted, so only another process can compile."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.NamedTemporaryFile(prefix="dslc-") as file:
        path = Path(file.name)
        path.write_bytes(pickle.dumps(job))
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()", file.name]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise ToolchainError(done.stderr.strip())
        made: dict[str, Any] = pickle.loads(path.read_bytes())
        return made


def _serve() -> None:
    """Replaces the job in the file that the command line names with its result."""
    path = Path(sys.argv[1])
    try:
        path.write_bytes(pickle.dumps(_run(pickle.loads(path.read_bytes()))))
    except ToolchainError as error:
        sys.exit(str(error))


@deep_recursion()
def _run(job: _Job) -> dict[str, Any]:
    capability = _capability(job.arch)
    # Triton would ask the card in this machine, which need not be the target.
    function = jit_function(str(job.source).replace(IS_BLACKWELL, str(capability >= 100)), job.name)
    signature = {parameter.name: parameter.annotation for parameter in function.params}
    promises = {(position,): [["tt.divisibility", KNOWN_MULTIPLE]] for position in job.aligned}
    try:
        if job.last == "cubin":
            _check_assembler(get_ptxas(capability).path, job.arch)
        source = ASTSource(function, signature | dict.fromkeys(job.sizes, "constexpr"), job.sizes, promises)
        return _run_stages(source, GPUTarget("cuda", capability, 32), job.options, job.last)
    except (triton.TritonError, RuntimeError, OSError) as error:
        raise ToolchainError(f"Triton could not compile {job.name} for {job.arch}: {error}") from error


@cache
def _check_assembler(ptxas: str, arch: str) -> None:
    """Left to find this out, Triton would print the whole PTX."""
    if subprocess.run([ptxas, f"--gpu-name={arch}", "--version"], capture_output=True, check=False).returncode != 0:
        advice = "use a newer Triton, or the tilelang backend"
        raise ToolchainError(f"{arch} is unknown to the assembler of Triton {triton.__version__}, {ptxas}: {advice}")


def _run_stages(source: Any, target: Any, settings: dict[str, Any], last: str) -> dict[str, Any]:
    """The entry's name, its shared bytes, the PTX and the product of the `last` stage, as far as that gives them."""
    backend = make_backend(target)
    options = backend.parse_options(settings)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    generators, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    with PARSING:
        code = source.make_ir(target, options, generators, modules, context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    made = {"target": target, **vars(options)}
    for name, stage in stages.items():
        code = stage(code, made)
        if name in ("ptx", last):
            made[name] = code if isinstance(code, bytes) else str(code)
        if name == last:
            break
    return {key: made[key] for key in ("name", "shared", "ptx", last) if key in made}
