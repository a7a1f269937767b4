"""Times kernels on the GPU, and compares the bytes that they must move with the card's copy bandwidth."""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from dslc.backends import BACKENDS
from dslc.backends.standalone.names import keyword_names
from dslc.check import Definition
from dslc.cli.common import add_gradient_options, add_kernel_options, numerics
from dslc.cli.kernels import picked_kernels
from dslc.cli.terminal import UsageError
from dslc.conform.arguments import as_passed, make_arguments
from dslc.derive import Derived
from dslc.errors import Error
from dslc.plan import fewest_bytes
from dslc.plan.schedule import UNPINNED, Schedule
from dslc.runtime import Kernel, synchronize, timing
from dslc.runtime.binding import Binding
from dslc.runtime.derivatives import Passes, passes_of_each, standing_alone
from dslc.runtime.printed import PrintedKernel
from dslc.runtime.samples import sample_call
from dslc.runtime.values import share_defines
from dslc.runtime.variants import Choice, Variants, installed_backends

_EXAMPLES = """examples:
  dslc bench rope.k -D T=16384 -D H=32
  dslc bench rows.k --kernel softmax --tune
  dslc bench rows.k --kernel rmsnorm --grad --wrt x
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_kernel_options(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: each that is installed")
    add_gradient_options(parser, "time the forward and the backward pass of training")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--printed", action="store_true", help="time the module that is printed without sizes")
    how.add_argument("--tune", action="store_true", help='try several plans, and keep the best for backend="auto"')


def run(arguments: argparse.Namespace) -> int:
    if arguments.wrt is not None and not arguments.grad:
        raise UsageError("--wrt goes with --grad")
    if arguments.grad and arguments.schedule:
        raise UsageError("a schedule does not pin the derived kernels, so --grad takes none")
    if arguments.grad and arguments.tune:
        raise UsageError("--grad takes no --tune; to tune both passes, train with dslc.load(..., tune=True)")
    jobs = _jobs(arguments)
    if not torch.cuda.is_available():
        raise Error("bench needs a CUDA GPU, and there is none here. --emit plan gives the bytes moved without one.")
    bandwidth = timing.copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}: copy bandwidth {bandwidth / 1e9:,.0f} GB/s, read plus written")
    for name, job in jobs.items():
        try:
            job(arguments, bandwidth, "cuda")
        except IndexError as error:
            raise Error(f"the generated arguments do not suit {name}: {error}") from error
    return 0


def _jobs(arguments: argparse.Namespace) -> dict[str, Callable[[argparse.Namespace, float, str], object]]:
    """What to time for each kernel. With `--grad`, those without a gradient are left out."""
    schedules = picked_kernels(arguments)
    defines = share_defines([definition.signature for definition in schedules], arguments.defines)
    kernels = list(zip(schedules, defines, strict=True))
    if not arguments.grad:
        return {each.signature.name: partial(bench, each, own, schedule=schedules[each]) for each, own in kernels}
    found = passes_of_each([(Variants(each), own) for each, own in kernels], arguments.wrt)
    return {program.name: partial(bench_training, passes, own, binding) for program, passes, own, binding in found}


def bench_training(
    passes: Passes, variants: Variants, binding: Binding, options: argparse.Namespace, bandwidth: float, device: str
) -> None:
    """The backward pass gets what the forward pass took and saved, since that may decide where it reads and writes."""
    forward, defines = standing_alone(passes.forward, variants, binding)
    taken = bench(forward.definition, defines, options, bandwidth, device)
    kernel = Kernel(forward.definition, backend=options.backend or "auto", **numerics(options))
    made = kernel(**taken)
    names = [output.name for output in passes.forward.outputs]
    known = taken | dict(zip(names, made if len(names) > 1 else [made], strict=True))
    backward, defines = standing_alone(passes.backward, variants, binding)
    bench(backward.definition, defines, options, bandwidth, device, known=known)


def bench(
    definition: Definition | Derived,
    defines: Mapping[str, object],
    options: argparse.Namespace,
    bandwidth: float,
    device: str,
    schedule: Schedule = UNPINNED,
    known: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Gives the keywords of the call that it timed. Tensors are random, unless they are `known`."""
    signature = definition.signature
    sample = sample_call(Variants(definition), defines)
    values = sample.binding.values
    names = [*keyword_names(signature), *(p.name for p in signature.parameters if p.shape is None)]
    tensors = as_passed(sample.program, make_arguments(sample.program, values, device))
    tensors |= {name: tensor for name, tensor in (known or {}).items() if name in tensors}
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
    return keywords
