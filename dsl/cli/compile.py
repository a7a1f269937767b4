"""Compiles kernels written in index notation to a standalone Python module, or to another form. Needs no GPU."""

import argparse
import sys
from pathlib import Path

from dslc.backends import BACKENDS
from dslc.cli.common import (
    STANDARD_STREAM,
    add_gradient_options,
    add_kernel_options,
    check_output,
    numerics,
    write_output,
)
from dslc.cli.kernels import picked_kernels, source_paths
from dslc.cli.terminal import UsageError, show_code
from dslc.plan.cost.cards import DEFAULT_ARCH, card_for
from dslc.runtime.derivatives import gradient_source
from dslc.runtime.emit import emit, forms, training_plans
from dslc.runtime.modules import kernel_source, module_source
from dslc.runtime.pinning import settle_backend
from dslc.runtime.values import share_defines
from dslc.runtime.variants import Choice, Variants

_EXAMPLES = """examples:
  dslc rope.k --backend tilelang             print a standalone module
  dslc rope.k --backend triton -o rope.py    write it to a file
  dslc rope.k --emit plan -D T=16384         explain each launch for these sizes
  dslc rope.k --emit schedule -o rope.toml   write down what the planner chose
  dslc rope.k --schedule rope.toml           and pin it
  dslc rope.k --emit kernel                  only the planned kernel and a launcher
  dslc rope.k --emit grad --wrt x            print the backward kernel
  dslc rope.k --emit plan --grad             explain the forward and the backward pass
  dslc rope.k --emit ptx --arch sm_90 -D E=f16
"""
_LANGUAGES = {
    "source": "python",
    "kernel": "python",
    "cuda": "cuda",
    "ptx": "ptx",
    "ir": "k",
    "grad": "k",
    "schedule": "toml",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_kernel_options(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help=f"default: the schedule's, or {next(iter(BACKENDS))}")
    parser.add_argument("--arch", default=DEFAULT_ARCH, help="the GPU to compile for (default: %(default)s)")
    parser.add_argument("--emit", choices=forms(), default="source", help="default: %(default)s")
    add_gradient_options(parser, "make the module's functions differentiable, or explain both passes of training")
    parser.add_argument("--launch", type=int, metavar="N", help="emit only the Nth launch, counting from 1")
    parser.add_argument("-o", "--output", metavar="PATH", default=STANDARD_STREAM, help="default: standard output")


def run(arguments: argparse.Namespace) -> int:
    card_for(arguments.arch)
    if arguments.grad and arguments.emit not in ("source", "plan"):
        raise UsageError("--grad is for the module and the plan; --emit grad prints the derived kernels")
    if arguments.grad and arguments.emit == "plan" and arguments.schedule:
        raise UsageError("a schedule does not pin the derived kernels, so --grad --emit plan takes none")
    if arguments.wrt is not None and not (arguments.grad or arguments.emit == "grad"):
        raise UsageError("--wrt goes with --grad or --emit grad")
    if arguments.output != STANDARD_STREAM:
        check_output(arguments.output, source_paths(arguments))
    elif arguments.emit == "cubin" and sys.stdout.isatty():
        raise UsageError("a cubin is binary: write it with -o, or pipe it")
    if arguments.file.isalpha() and not Path(arguments.file).exists():
        raise UsageError(f"{arguments.file} is neither a file nor a command; see dslc --help")
    result = _compile(arguments)
    if arguments.output != STANDARD_STREAM:
        write_output(arguments.output, result.encode() if isinstance(result, str) else result)
    elif isinstance(result, str):
        show_code(result, _LANGUAGES.get(arguments.emit, "text"))
    else:
        sys.stdout.buffer.write(result)
    return 0


def _compile(arguments: argparse.Namespace) -> str | bytes:
    schedules = picked_kernels(arguments)
    defines = share_defines([definition.signature for definition in schedules], arguments.defines)
    usual = next((schedule.backend for schedule in schedules.values() if schedule.backend), next(iter(BACKENDS)))
    kernels = []
    for (definition, schedule), own in zip(schedules.items(), defines, strict=True):
        choice = Choice(*settle_backend(arguments.backend or schedule.backend or usual, schedule))
        kernels.append((Variants(definition, **numerics(arguments)), own, choice))
    if arguments.emit == "source" and arguments.launch is None:
        return module_source(kernels, arguments.arch, grad=arguments.grad, wrt=arguments.wrt)
    if arguments.emit == "kernel" and arguments.launch is None:
        return kernel_source(kernels, arguments.arch)
    if arguments.emit == "grad" and arguments.launch is None:
        return gradient_source([(variants, own) for variants, own, _ in kernels], arguments.wrt)
    if arguments.grad and arguments.emit == "plan" and arguments.launch is None:
        return training_plans([kernel[:2] for kernel in kernels], arguments.wrt, kernels[0][2], arguments.arch)
    if len(kernels) > 1 and arguments.emit == "cubin":
        raise UsageError(f"a cubin holds one kernel: add --kernel {'|'.join(d.signature.name for d in schedules)}")
    parts = [
        emit(variants, arguments.emit, choice, arguments.arch, own, arguments.launch)
        for variants, own, choice in kernels
    ]
    return parts[0] if len(parts) == 1 else "\n".join(map(str, parts))
