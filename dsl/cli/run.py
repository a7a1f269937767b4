"""Runs a kernel on arrays or images, on the GPU if there is one. Its results are its outputs and `inout` tensors."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from dslc.backends import BACKENDS
from dslc.cli.arrays import check_format, encode, read_safetensors, read_tensor
from dslc.cli.common import add_kernel_options, check_output, numerics, write_output
from dslc.cli.kernels import picked_kernels, source_paths
from dslc.cli.terminal import UsageError
from dslc.dtypes import F4E2M1, DType
from dslc.errors import Error
from dslc.program.signature import Parameter, Signature
from dslc.reference import torch_dtype
from dslc.runtime import Kernel, synchronize
from dslc.runtime.arguments import Convention
from dslc.runtime.binding import Binder
from dslc.runtime.values import as_dtype, as_scalar, check_values, parse_value

_EXAMPLES = """examples:
  dslc run binarize.k img=page.png -o ink.png
  dslc run cast.k x=in.npy -D Out=bf16 -o out.safetensors
  dslc run rows.k --kernel rmsnorm x=model.safetensors:hidden w=w.npy eps=1e-5
  dslc run rope.k inputs.safetensors      every tensor by its name; prints a summary
"""
_SHOWN = 8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_kernel_options(parser)
    parser.add_argument(
        "inputs", nargs="*", metavar="NAME=VALUE", help="a .npy, .safetensors or image file, or a number"
    )
    parser.add_argument("--backend", choices=["auto", *BACKENDS, "reference"], default="auto", help="default: auto")
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: cuda if there is a GPU")
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help="where all results go, or one of them",
    )


def run(arguments: argparse.Namespace) -> int:
    [(definition, schedule)] = picked_kernels(arguments, only_one=True).items()
    signature = definition.signature
    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: there is no CUDA GPU here")
    device = arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")
    keywords = _read_inputs(signature, arguments.inputs, arguments.defines, device)
    updated = [p.name for p in signature.parameters if p.inout and p.name in keywords]
    outputs = [output.name for output in signature.outputs]
    destinations = _destinations(arguments.output, [*outputs, *updated], source_paths(arguments))
    kernel = Kernel(definition, backend=arguments.backend, **numerics(arguments), schedule=schedule)
    try:
        returned = kernel(**keywords)
        synchronize()
    except IndexError as error:
        raise Error(str(error)) from error
    made = dict(zip(outputs, [returned] if len(outputs) == 1 else returned or (), strict=True))
    results = {name: tensor.cpu() for name, tensor in (made | {name: keywords[name] for name in updated}).items()}
    # All are encoded first, so that one that does not fit its format leaves every file as it was.
    contents = {path: encode(path, {name: results[name] for name in names}) for path, names in destinations.items()}
    for path, content in contents.items():
        write_output(str(path), content)
    for name, tensor in results.items():
        if not any(name in names for names in destinations.values()):
            print(_summary(name, tensor))
    return 0


def _read_inputs(signature: Signature, words: Sequence[str], defines: Mapping[str, str], device: str) -> dict[str, Any]:
    parameters = {parameter.name: parameter for parameter in signature.parameters if parameter.shape is not None}
    tensors: dict[str, torch.Tensor] = {}
    texts = dict(defines)
    for word in words:
        name, equals, text = word.partition("=")
        if not equals and word.endswith(".safetensors"):
            tensors |= {key: tensor for key, tensor in read_safetensors(Path(word)).items() if key in parameters}
        elif not name or not text:
            raise UsageError(f"expected NAME=VALUE or a .safetensors file, got {word!r}")
        elif name in texts:
            raise UsageError(f"{name} is given twice")
        else:
            texts[name] = text
    values = check_values(
        signature, {name: parse_value(text) for name, text in texts.items() if name not in parameters}
    )
    binder = Binder(signature, {})
    binder.take(values)
    binder.settle()
    for name in [name for name in texts if name in parameters]:
        declared = parameters[name].dtype
        dtype = declared if isinstance(declared, DType) else binder.values.get(declared)
        tensors[name] = _tensor(parameters[name], texts[name], dtype)
    placement = {"device": device} if Convention(signature).takes_device else {}
    return {**values, **placement, **{name: tensor.to(device) for name, tensor in tensors.items()}}


def _tensor(parameter: Parameter, text: str, dtype: DType | None) -> torch.Tensor:
    number = parse_value(text)
    if parameter.shape == () and dtype is not None and not isinstance(number, str):
        return torch.tensor(as_scalar(parameter.name, number, dtype), dtype=torch_dtype(dtype))
    return read_tensor(parameter.name, text, dtype)


def _destinations(words: Sequence[str], results: list[str], sources: list[str]) -> dict[Path, list[str]]:
    destinations: dict[Path, list[str]] = {}
    for word in words:
        name, equals, rest = word.partition("=")
        if not results or (equals and name.isidentifier() and name not in results):
            raise UsageError(f"-o {word}: the kernel's results are {', '.join(results) or 'none'}")
        path, names = (rest, [name]) if equals and name in results else (word, results)
        check_output(path, sources)
        destinations.setdefault(Path(path), []).extend(names)
    for target, names in destinations.items():
        check_format(target, names)
    return destinations


def _summary(name: str, tensor: torch.Tensor) -> str:
    head = f"{name}: {as_dtype(name, tensor.dtype)}[{', '.join(map(str, tensor.shape))}]"
    if tensor.dtype == torch_dtype(F4E2M1):
        return _summary(f"{name}, as bytes", tensor.view(torch.uint8))
    flat = tensor.flatten().double() if tensor.is_floating_point() else tensor.flatten()
    first = ", ".join(
        f"{value:.6g}" if isinstance(value, float) else str(int(value)) for value in flat[:_SHOWN].tolist()
    )
    if flat.numel() <= _SHOWN:
        return f"{head} = [{first}]"
    numbers = flat.double()[~flat.double().isnan()]
    facts = [f"min {numbers.min():.6g}, mean {numbers.mean():.6g}, max {numbers.max():.6g}"] if len(numbers) else []
    facts += [f"{len(flat) - len(numbers)} NaN"] if len(numbers) < len(flat) else []
    return f"{head} = [{first}, ...]\n  {', '.join(facts)}"
