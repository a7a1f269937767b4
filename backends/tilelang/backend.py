"""TileLang as a Backend."""

from collections.abc import Sequence

from dslc.backends.base import Backend, Binary, Emulator, Source
from dslc.backends.tilelang.compilers import compile_for_gpu, compiler_versions
from dslc.backends.tilelang.cuda import Cuda, build_with_jit, to_cuda
from dslc.backends.tilelang.emulator import Emulation
from dslc.backends.tilelang.names import RESERVED
from dslc.backends.tilelang.printer import compile_flags, print_kernel
from dslc.backends.tilelang.versions import is_tried, tilelang_version
from dslc.cache import files_key
from dslc.plan.target import Features
from dslc.tile.ir import Kernel


class TileLangBackend(Backend):
    name = "tilelang"
    features = Features(shared_atomics=True, access_bytes=32, reserved=RESERVED)
    forms = ("cuda", "ptx")

    def source(self, kernel: Kernel) -> Source:
        return print_kernel(kernel)

    def launch_source(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        return f"_launch({', '.join([kernel.name, blocks, *arguments])})"

    def toolchain(self) -> str:
        own = files_key(__file__, "gpu.h", "types.h", "compilers.py", "cuda.py")
        return f"TileLang {tilelang_version()}, {compiler_versions()}, dslc {own}"

    def is_tried(self) -> bool:
        return is_tried(tilelang_version())

    def compile(self, kernel: Kernel, arch: str) -> Binary:
        cuda = self._cuda(kernel, arch)
        cubin = compile_for_gpu(cuda.without_includes, arch, compile_flags(kernel), "cubin")
        return Binary(cubin, cuda.entry, kernel.threads, cuda.shared_bytes, tuple(cuda.parameters))

    def compile_standalone(self, kernel: Kernel, arch: str) -> None:
        build_with_jit(print_kernel(kernel), kernel.name, arch)

    def emit(self, kernel: Kernel, arch: str, form: str) -> str:
        cuda = self._cuda(kernel, arch)
        if form == "cuda":
            return cuda.text
        return compile_for_gpu(cuda.without_includes, arch, compile_flags(kernel), "ptx").decode()

    def emulator(self, kernel: Kernel, arch: str) -> Emulator:
        return Emulation(kernel, self._cuda(kernel, arch))

    def _cuda(self, kernel: Kernel, arch: str) -> Cuda:
        return to_cuda(print_kernel(kernel), kernel.name, arch)
