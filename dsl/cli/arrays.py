"""Reads and writes tensors as .npy, .safetensors and image files. No format here can hold code."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from dslc.cli.images import encode_image, image_format, read_image
from dslc.cli.terminal import UsageError
from dslc.dtypes import DType

_FORMATS = "a .npy, .safetensors or image file"


def read_tensor(name: str, text: str, dtype: DType | None) -> torch.Tensor:
    """`text` is a path, or `path.safetensors:key`. An image is read as `dtype`; arrays keep their own."""
    stem, found, key = text.rpartition(".safetensors:")
    path = Path(f"{stem}.safetensors" if found else text)
    match path.suffix.lower():
        case ".npy":
            return _read_npy(path)
        case ".safetensors":
            tensors = read_safetensors(path)
            wanted = key if found else next(iter(tensors)) if len(tensors) == 1 else name
            if wanted not in tensors:
                raise UsageError(
                    f"{name}: {path} has no tensor {wanted}; pick from {', '.join(tensors)} with {path}:KEY"
                )
            return tensors[wanted]
    if image_format(path) is None:
        raise UsageError(f"{name}: expected {_FORMATS}, got {text}")
    return read_image(name, path, dtype)


def read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    path.stat()  # for the usual message if it is missing
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path}: not a valid .safetensors file: {error}") from error


def _read_npy(path: Path) -> torch.Tensor:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise UsageError(f"{path}: not a .npy file of numbers: {error}") from error
    try:
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    except TypeError as error:
        raise UsageError(f"{path}: its dtype, {array.dtype}, is not one of the language's") from error


def check_format(path: Path, names: list[str]) -> None:
    """Whether a file with this suffix can hold these results."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".safetensors") and image_format(path) is None:
        raise UsageError(f"-o {path}: expected {_FORMATS}")
    if suffix != ".safetensors" and len(names) != 1:
        raise UsageError(f"-o {path}: it holds one of {', '.join(names)}; use .safetensors, or -o {names[0]}={path}")


def encode(path: Path, tensors: Mapping[str, torch.Tensor]) -> bytes:
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    ((name, tensor),) = tensors.items()
    if path.suffix.lower() != ".npy":
        return encode_image(name, path, tensor)
    try:
        array = tensor.numpy()
    except TypeError as error:
        raise UsageError(f"{name}: a .npy file cannot hold {tensor.dtype}; write a .safetensors file") from error
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()
