"""The Triton backend. Printing needs no Triton, which loads only to compile or to emulate."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dslc.backends.base import Backend, Binary, Emulator, Source
from dslc.backends.tidying import with_kernels
from dslc.backends.triton.interface import ACCESS_BYTES, RESERVED, launch_settings
from dslc.backends.triton.printer import print_kernel
from dslc.backends.triton.tidying import Joined, Pasted, joined, with_short_helpers
from dslc.cache import files_key
from dslc.errors import ToolchainError
from dslc.lower import Pipeline
from dslc.plan.ir import Plan
from dslc.plan.target import Features
from dslc.tile.ir import Kernel

__all__ = ["TritonBackend"]

# The environment variables with which Triton may compile differently. Each version adds some, so this names families.
_SETTING = re.compile(r"(?!TRITON_(CACHE_|HOME$|INTERPRET$))(TRITON_|LLVM_|PTXAS_|DISABLE_(LLVM|PTXAS)_|USE_IR_LOC$)")


@contextmanager
def _needing_triton() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        problem = "needs Triton" if error.name == "triton" else f"cannot load ({error})"
        raise ToolchainError(f"the triton backend {problem}: pip install 'triton>=3.6' ml_dtypes") from error


class TritonBackend(Backend):
    name = "triton"
    features = Features(histogram=True, own_layout=True, access_bytes=ACCESS_BYTES, reserved=RESERVED)
    forms = ("ptx", "ttgir")

    def lower_to_print(self, plan: Plan, prefix: str = "", beside: Sequence[Pipeline] = ()) -> Pipeline:
        return with_kernels(super().lower_to_print(plan, prefix, beside), joined)

    def lower_to_paste(self, plan: Plan) -> Pipeline:
        return with_kernels(super().lower_to_paste(plan), lambda kernel: Pasted(**vars(kernel)))

    def source(self, kernel: Kernel) -> Source:
        source = print_kernel(kernel)
        return with_short_helpers(source, kernel) if isinstance(kernel, Joined) else source

    def launch_source(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        keywords = [f"{name}={value}" for name, value in launch_settings(kernel).items()]
        return f"{kernel.name}[({blocks},)]({', '.join([*arguments, *keywords])})"

    def toolchain(self) -> str:
        from importlib import metadata  # slow to import, and printing does without

        own = files_key(__file__, "compiler.py", "interface.py", "../registers.py")
        settings = {name: os.environ[name] for name in sorted(os.environ) if _SETTING.match(name)}
        with _needing_triton():
            return f"triton {metadata.version('triton')}, {settings}, dslc {own}"

    def compile(self, kernel: Kernel, arch: str) -> Binary:
        with _needing_triton():
            from dslc.backends.triton import compiler
        return compiler.binary(kernel, self.source(kernel), arch)

    def emit(self, kernel: Kernel, arch: str, form: str) -> str:
        with _needing_triton():
            from dslc.backends.triton import compiler
        return compiler.assembly(kernel, self.source(kernel), arch, form)

    def emulator(self, kernel: Kernel, arch: str) -> Emulator:
        with _needing_triton():
            from dslc.backends.triton.emulation import emulator
        return emulator(kernel, self.source(kernel))
