"""Times kernels on the GPU, and compares the bytes that they must move with the card's copy bandwidth."""

import argparse
from collections.abc import Mapping
from functools import partial

import torch

from dslc.backends import BACKENDS
from dslc.backends.standalone.names import keyword_names
from dslc.check import Definition
from dslc.cli.common import add_kernel_options, numerics
from dslc.cli.kernels import picked_kernels
from dslc.conform.arguments import as_passed, make_arguments
from dslc.errors import Error
from dslc.plan import fewest_bytes
from dslc.plan.schedule import UNPINNED, Schedule
from dslc.runtime import Kernel, synchronize, timing
from dslc.runtime.printed import PrintedKernel
from dslc.runtime.samples import sample_call
from dslc.runtime.values import share_defines
from dslc.runtime.variants import Choice, Variants, installed_backends

_EXAMPLES = """examples:
  dslc bench rope.k -D T=16384 -D H=32
  dslc bench rows.k --kernel softmax --tune
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_kernel_options(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: each that is installed")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--printed", action="store_true", help="time the module that is printed without sizes")
    how.add_argument("--tune", action="store_true", help='try several plans, and keep the best for backend="auto"')


def run(arguments: argparse.Namespace) -> int:
    schedules = picked_kernels(arguments)
    defines = share_defines([definition.signature for definition in schedules], arguments.defines)
    if not torch.cuda.is_available():
        raise Error("bench needs a CUDA GPU, and there is none here. --emit plan gives the bytes moved without one.")
    bandwidth = timing.copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}: copy bandwidth {bandwidth / 1e9:,.0f} GB/s, read plus written")
    for (definition, schedule), own in zip(schedules.items(), defines, strict=True):
        try:
            bench(definition, own, arguments, bandwidth, "cuda", schedule)
        except IndexError as error:
            raise Error(f"the generated arguments do not suit {definition.signature.name}: {error}") from error
    return 0


def bench(
    definition: Definition,
    defines: Mapping[str, object],
    options: argparse.Namespace,
    bandwidth: float,
    device: str,
    schedule: Schedule = UNPINNED,
) -> None:
    signature = definition.signature
    sample = sample_call(Variants(definition), defines)
    values = sample.binding.values
    names = [*keyword_names(signature), *(p.name for p in signature.parameters if p.shape is None)]
    tensors = as_passed(sample.program, make_arguments(sample.program, values, device))
    keywords = {name: values[name] for name in names} | tensors | ({} if tensors else {"device": device})
    moved = fewest_bytes(sample.program, values)
    print(f"\n{signature.name}: {', '.join(f'{name} = {value}' for name, value in values.items())}")
    print(f"  {'backend':10}{'time':>14}{'bytes moved':>16}{'GB/s':>9}{'of copy':>9}")
    load = partial(Kernel, definition, **numerics(options), tune=options.tune, schedule=schedule)
    named = options.backend or schedule.backend
    if options.tune:
        # One search over all backends keeps to the time limit. Each backend then finds its own winner on disk.
        load(backend=named or "auto")(**keywords)
    for backend in [named] if named else installed_backends():
        variants, choice = Variants(definition, **numerics(options)), Choice(backend, schedule)
        printed = (
            PrintedKernel((variants, variants.settings(sample.binding), choice), device) if options.printed else None
        )
        kernel = printed or load(backend=backend)
        microseconds = timing.time_call(partial(kernel, **keywords))
        (printed.synchronize if printed else synchronize)()
        rate = moved / max(microseconds, 1e-3) * 1e6
        print(f"  {backend:10}{microseconds:11,.1f} us{moved:16,}{rate / 1e9:9,.0f}{rate / bandwidth:9.0%}", flush=True)
