"""Compiles printed source with Triton, for a card that need not be present."""

import linecache
import re
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from dslc.backends.base import Binary, Source
from dslc.backends.triton.interface import KNOWN_MULTIPLE, launch_options, promised_multiple
from dslc.cache import cache_key
from dslc.errors import ToolchainError
from dslc.program.depth import deep_recursion
from dslc.tile.ir import Kernel


def binary(kernel: Kernel, source: Source, arch: str) -> Binary:
    compiled = _compile(kernel, source, arch)
    entry = compiled.metadata.name
    # After the kernel's own parameters come pointers to scratch memory, which nothing that is printed here uses.
    own = range(len(kernel.parameters))
    declared = len(re.findall(rf"\.param .*\b{entry}_param_\d+\b(?!\])", compiled.asm["ptx"]))
    parameters = (*own, *[None] * (declared - len(own)))
    return Binary(compiled.asm["cubin"], entry, kernel.threads, compiled.metadata.shared, parameters)


def assembly(kernel: Kernel, source: Source, arch: str, form: str) -> str:
    return str(_compile(kernel, source, arch).asm[form])


def jit_function(source: Source, name: str) -> Any:
    """Runs the source as a module. Triton reads functions through `inspect`, so the text goes into `linecache`."""
    text = str(source)
    file = f"<{name}-{cache_key(text)[:16]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    module = {"__name__": name}
    exec(compile(text, file, "exec", dont_inherit=True), module)
    return module[name]


@deep_recursion()
def _compile(kernel: Kernel, source: Source, arch: str) -> Any:
    function = jit_function(source, kernel.name)
    promises = {
        (position,): [["tt.divisibility", KNOWN_MULTIPLE]]
        for position, parameter in enumerate(kernel.parameters)
        if promised_multiple(parameter) >= KNOWN_MULTIPLE
    }
    signature = {parameter.name: parameter.annotation for parameter in function.params}
    target = GPUTarget("cuda", int(arch.removeprefix("sm_").removesuffix("a")), 32)
    options = launch_options(kernel) | {"sanitize_overflow": False}
    try:
        compiled = triton.compile(triton.compiler.ASTSource(function, signature, {}, promises), target, options)
    except (triton.TritonError, RuntimeError, OSError) as error:
        raise ToolchainError(f"Triton could not compile {kernel.name} for {arch}: {error}") from error
    if re.search(r"\.e[45]m[23]x2\.f16x2\b", compiled.asm["ptx"]):
        raise ToolchainError(f"this Triton rounds twice on the way to fp8 for {arch}; run: pip install 'triton>=3.9'")
    return compiled
