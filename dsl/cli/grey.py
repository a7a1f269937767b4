"""The grey levels that an image file stores. Pillow rescales some, cuts others to 8 bits, and shows only one page."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, ImageSequence
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

WHITE_8, WHITE_16 = 2**8 - 1, 2**16 - 1
_PNG_BITS = {"L;2": 2, "L;4": 4, "I;16B": 16, "LA;16B": 16, "RGB;16B": 16, "RGBA;16B": 16}  # by Pillow's raw mode
_THUMBNAIL, _WHITE_IS_ZERO, _UNSIGNED, _SIGNED = 1, 0, 1, 2  # values of TIFF tags


def read_grey(image: ImageFile.ImageFile) -> tuple[NDArray[np.float64], int]:
    """The levels, and the level of white. What is transparent shows white paper. A ValueError says why not."""
    if (pages := _pages(image)) > 1:
        raise ValueError(f"it holds {pages} pages or frames, and a tensor takes one; save the one you want by itself")
    tags = dict(image.tag_v2) if isinstance(image, TiffImageFile) else {}
    sample_format = tags.get(Tag.SampleFormat, (_UNSIGNED,))[0]
    white = _stored_white(image)
    upright = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        levels = np.asarray(upright).astype(np.float64)
        if image.format == "PPM" and image.mode != "F":
            return (levels * white / WHITE_16).round(), white
        if image.mode == "I" and sample_format == _UNSIGNED:
            levels %= 2**32  # Pillow takes them for signed
        if "transparency" in image.info:
            levels[levels == image.info["transparency"]] = white
        return white - levels if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO else levels, white
    if white > WHITE_8:
        raise ValueError("colour and alpha are read with at most 8 bits, and it has more; save it as 16-bit grey")
    if sample_format == _SIGNED:
        raise ValueError("it has signed 8-bit levels; save it with unsigned ones")
    if upright.has_transparency_data:
        if image.mode == "L" and image.info["transparency"] <= white:
            upright.info["transparency"] *= WHITE_8 // white  # the key is a stored level
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    levels = np.asarray(upright.convert("L")).astype(np.float64) * white / WHITE_8
    return levels.round() if image.mode == "L" else levels, white


def _pages(image: ImageFile.ImageFile) -> int:
    """A camera's JPEG and a TIFF may carry previews, which do not count."""
    if not isinstance(image, TiffImageFile):
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    full = [
        image.tell() for _ in ImageSequence.Iterator(image) if not image.tag_v2.get(Tag.NewSubfileType, 0) & _THUMBNAIL
    ]
    image.seek(full[0] if full else 0)
    return len(full)


def _stored_white(image: ImageFile.ImageFile) -> int:
    """Must be asked before the pixels are loaded. Bilevel and palette images count as 8-bit, and 32 bits as 16."""
    if image.mode in ("1", "P", "PA", "F"):
        return 1 if image.mode == "F" else WHITE_8
    bits = 16 if image.mode.startswith("I") else 8
    if isinstance(image, TiffImageFile):
        bits = min(max(image.tag_v2[Tag.BitsPerSample]), 16)
    elif image.format == "PNG" and image.tile:
        bits = _PNG_BITS.get(str(_decoder_arguments(image)), bits)
    elif image.format == "PPM" and isinstance(arguments := _decoder_arguments(image), tuple):
        return int(arguments[-1])  # the header's maxval
    return (1 << bits) - 1


def _decoder_arguments(image: ImageFile.ImageFile) -> object:
    return image.tile[0][-1]  # by place, since older Pillows give a plain tuple
