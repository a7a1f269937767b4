"""Images as 2-D tensors of grey levels. Whatever changes on the way in or out is said on standard error."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dslc.cli.grey import WHITE_8, WHITE_16, read_grey
from dslc.cli.terminal import UsageError, inform
from dslc.dtypes import BOOL, F4E2M1, F32, DType
from dslc.reference import torch_dtype

# Plain raster formats only: for some others, Pillow starts a program.
_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".pgm": "PPM",
    ".ppm": "PPM",
}
_LONGEST_SIDE = {"GIF": 65535, "JPEG": 65500, "WEBP": 16383}


def image_format(path: Path) -> str | None:
    return _FORMATS.get(path.suffix.lower())


def read_image(name: str, path: Path, dtype: DType | None) -> torch.Tensor:
    """For a float type white is 1; an integer type gets the stored levels; a bool is true where it is not black."""
    dtype = dtype or F32
    if dtype.is_packed:
        raise UsageError(f"{name}: an image cannot give the packed type {dtype}; pass a .safetensors file")
    path.stat()  # for the usual message if it is missing
    try:
        with Image.open(path, formats=sorted(set(_FORMATS.values()))) as image:
            mode = image.mode
            levels, white = read_grey(image)
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError) as error:
        raise UsageError(f"{name}: cannot read {path} as an image: {error}") from error
    if dtype.is_float:
        levels, meaning = levels / white, "with white as 1"
    elif dtype == BOOL:
        meaning = "true where it is not black"
    elif mode == "F" or max(white, levels.max()) > dtype.largest or levels.min() < dtype.smallest:
        raise UsageError(f"{name}: expected dtype {dtype}, which cannot hold the levels of {path} (mode {mode})")
    else:
        levels, meaning = levels.round(), f"with white as {white}"
    inform(f"{name}: read {path} (mode {mode}) as grey {dtype}, {meaning}")
    return torch.from_numpy(levels).to(torch_dtype(dtype))


def encode_image(name: str, path: Path, tensor: torch.Tensor) -> bytes:
    if tensor.dim() != 2 or tensor.numel() == 0:
        raise UsageError(f"{name}: an image needs a 2-D tensor that is not empty, got shape {tuple(tensor.shape)}")
    if tensor.dtype == torch_dtype(F4E2M1):
        raise UsageError(f"{name}: an image cannot hold the packed type {F4E2M1}; write a .safetensors file")
    levels = tensor.double()
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        if outside := int((~((levels >= 0) & (levels <= 1))).sum()):
            inform(f"{name}: {outside} values outside 0..1 are clipped in {path}")
        levels = (levels.nan_to_num(0).clamp(0, 1) * WHITE_8).round()
    elif levels.min() < 0 or levels.max() > WHITE_16:
        raise UsageError(f"{name}: an image holds levels from 0 to {WHITE_16}; write a .npy file")
    kind, deep = image_format(path), bool(levels.max() > WHITE_8)
    if deep and kind not in ("PNG", "TIFF", "PPM"):
        raise UsageError(f"{name}: {path} cannot hold levels above {WHITE_8}; write a .png file")
    if kind in _LONGEST_SIDE and max(tensor.shape) > _LONGEST_SIDE[kind]:
        raise UsageError(
            f"{name}: {path} cannot hold a side of more than {_LONGEST_SIDE[kind]} pixels, got shape "
            f"{tuple(tensor.shape)}; write a .png file"
        )
    try:
        image = Image.fromarray(levels.numpy().astype(np.uint16 if deep else np.uint8))
        image.save(buffer := io.BytesIO(), kind, **{"lossless": True} if kind == "WEBP" else {})
    except (OSError, ValueError) as error:
        raise UsageError(f"{name}: cannot write {path}: {error}") from error
    if kind == "JPEG":
        inform(f"{name}: JPEG is lossy, so the levels in {path} are approximate; a .png file keeps them")
    return buffer.getvalue()
