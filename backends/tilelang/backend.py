"""TileLang as a Backend."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dslc.backends.base import Backend, Binary, Emulator, Source, TakingTensors
from dslc.backends.registers import with_room_for_a_block
from dslc.backends.tilelang.compilers import compile_for_gpu, compiler_versions, cuda_version
from dslc.backends.tilelang.cuda import Cuda, build_with_jit, to_cuda
from dslc.backends.tilelang.emulator import Emulation
from dslc.backends.tilelang.heading import compile_flags, reuses_fresh_fp8
from dslc.backends.tilelang.names import RESERVED
from dslc.backends.tilelang.printer import print_kernel
from dslc.backends.tilelang.tile_level import (
    obstacle,
    print_tile_level,
    taking_tensors,
    tensor_arguments,
    tile_settings,
)
from dslc.backends.tilelang.versions import is_tried, tilelang_version
from dslc.cache import files_key
from dslc.lower import Pipeline, lower
from dslc.plan.cost.cards import card_for
from dslc.plan.ir import Plan
from dslc.plan.target import Features
from dslc.program.ir import nodes_in
from dslc.tile.ir import Kernel


class TileLangBackend(Backend):
    name = "tilelang"
    features = Features(shared_atomics=True, clusters=True, saturates=True, access_bytes=32, reserved=RESERVED)
    forms = ("cuda", "ptx")
    against_views = staticmethod(obstacle)

    def lower_to_paste(self, plan: Plan) -> Pipeline:
        pipeline = super().lower_to_paste(plan)
        return replace(pipeline, launches=tuple(map(taking_tensors, pipeline.launches)))

    def source(self, kernel: Kernel) -> Source:
        return print_tile_level(kernel) if kernel.views else print_kernel(kernel)

    def launch_source(self, kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in tile_settings(kernel).items()) if kernel.views else ""
        if isinstance(kernel, TakingTensors):
            return f"{kernel.name}({settings})({', '.join([blocks, *tensor_arguments(kernel, arguments)])})"
        return f"_launch({', '.join([f'{kernel.name}({settings})', blocks, *arguments])})"

    def toolchain(self) -> str:
        own = files_key(__file__, "gpu.h", "types.h", "compilers.py", "cuda.py", "../registers.py")
        return f"TileLang {tilelang_version()}, {compiler_versions()}, dslc {own}"

    def is_tried(self) -> bool:
        return is_tried(tilelang_version())

    def accepts(self, plan: Plan) -> bool:
        nodes = nodes_in(*plan.context.program.statements)
        has_fp8 = any(node.dtype.is_float and node.dtype.size == 1 for node in nodes)
        if not has_fp8 or cuda_version(plan.context.target.card.arch) >= (13, 0):
            return True
        return not any(reuses_fresh_fp8(launch.kernel) for launch in lower(plan).launches)

    def compile(self, kernel: Kernel, arch: str) -> Binary:
        cuda = self._cuda(kernel, arch)

        def assemble(blocks: int = 0) -> bytes:
            bounds = f"__launch_bounds__({kernel.threads}, {blocks})"
            code = re.sub(r"__launch_bounds__\([^)]*\)", bounds, cuda.in_clusters_of(kernel.cluster))
            return compile_for_gpu(code, arch, compile_flags(kernel), "cubin")

        cubin = with_room_for_a_block(assemble(), kernel.threads, card_for(arch), assemble)
        return Binary(cubin, cuda.entry, kernel.threads, cuda.shared_bytes, tuple(cuda.parameters), kernel.cluster)

    def compile_standalone(self, kernel: Kernel, arch: str) -> None:
        build_with_jit(self.source(kernel), kernel.name, arch)

    def emit(self, kernel: Kernel, arch: str, form: str) -> str:
        cuda = self._cuda(kernel, arch)
        if form == "cuda":
            return cuda.text
        return compile_for_gpu(cuda.in_clusters_of(kernel.cluster), arch, compile_flags(kernel), "ptx").decode()

    def emulator(self, kernel: Kernel, arch: str) -> Emulator:
        return Emulation(kernel, self._cuda(kernel, arch))

    def _cuda(self, kernel: Kernel, arch: str) -> Cuda:
        return to_cuda(self.source(kernel), kernel.name, arch, per_thread=not kernel.views)
