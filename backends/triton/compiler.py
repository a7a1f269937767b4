"""Compiles printed source with Triton, for a card that need not be present.

This runs the stages of `triton.compile` without its disk cache. dslc has its own, and Triton's fails in a read-only
folder and takes a third of a second to hash the compiler.
"""

import linecache
import re
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from dslc.backends.base import Binary, Source
from dslc.backends.parsing import PARSING
from dslc.backends.triton.interface import KNOWN_MULTIPLE, launch_options, promised_multiple
from dslc.cache import cache_key
from dslc.errors import ToolchainError
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Kernel


def binary(kernel: Kernel, source: Source, arch: str) -> Binary:
    made = _compile(kernel, source, arch, "cubin")
    # After the kernel's own parameters come pointers to scratch memory, which nothing that is printed here uses.
    own = range(len(kernel.parameters))
    declared = len(re.findall(rf"\.param .*\b{made['name']}_param_\d+\b(?!\])", made["ptx"]))
    parameters = (*own, *[None] * (declared - len(own)))
    return Binary(made["cubin"], made["name"], kernel.threads, made["shared"], parameters)


def assembly(kernel: Kernel, source: Source, arch: str, form: str) -> str:
    return str(_compile(kernel, source, arch, form)[form])


def jit_function(source: Source, name: str) -> Any:
    """Runs the source as a module. Triton reads functions through `inspect`, so the text goes into `linecache`."""
    text = str(source)
    file = f"<{name}-{cache_key(text)[:16]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    module = {"__name__": name}
    exec(compile(text, file, "exec", dont_inherit=True), module)
    return module[name]


@deep_recursion()
def _compile(kernel: Kernel, source: Source, arch: str, last: str) -> dict[str, Any]:
    function = jit_function(source, kernel.name)
    signature = {parameter.name: parameter.annotation for parameter in function.params}
    promises = {
        (position,): [["tt.divisibility", KNOWN_MULTIPLE]]
        for position, parameter in enumerate(kernel.parameters)
        if promised_multiple(parameter) >= KNOWN_MULTIPLE
    }
    target = GPUTarget("cuda", int(arch.removeprefix("sm_").removesuffix("a")), 32)
    options = launch_options(kernel) | {"sanitize_overflow": False}
    try:
        return _run_stages(ASTSource(function, signature, {}, promises), target, options, last)
    except (triton.TritonError, RuntimeError, OSError) as error:
        raise ToolchainError(f"Triton could not compile {kernel.name} for {arch}: {error}") from error


def _run_stages(source: Any, target: Any, settings: dict[str, Any], last: str) -> dict[str, Any]:
    """Triton's metadata, with the PTX and the product of the `last` stage under their stages' names."""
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
    return made
