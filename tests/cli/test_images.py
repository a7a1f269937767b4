"""Images are read and written as they are, or the command says why not."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

COPY = b"kernel copy[E = f32](img: E[H, W]) -> (same: E[H, W]) { same[y, x] = img[y, x] }"
NOISE = np.random.default_rng(0).integers(0, 256, (16, 16), dtype=np.uint8)


@pytest.fixture
def copy(dslc_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda source, target="out.npy", dtype="i64": dslc_command(
        "run", "-", f"img={source}", f"E={dtype}", "-o", target, stdin=COPY
    )


def test_sixteen_bits_go_through_u16(copy, tmp_path):
    levels = NOISE.astype(np.uint16) * 257
    Image.fromarray(levels).save(tmp_path / "deep.png")
    assert copy("deep.png", "deep.npy", "u16").status == copy("deep.npy", "out.png", "u16").status == 0
    assert np.load(tmp_path / "deep.npy").dtype == np.uint16
    assert np.array_equal(Image.open(tmp_path / "out.png"), levels)


def png(width, bits, colour_type, row, key=None):
    """One row of pixels. Pillow cannot write most of these."""
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, 1, bits, colour_type, 0, 0, 0))]
    chunks += [] if key is None else [(b"tRNS", struct.pack(">H", key))]
    chunks += [(b"IDAT", zlib.compress(b"\0" + row)), (b"IEND", b"")]
    framed = [struct.pack(">I", len(d)) + kind + d + struct.pack(">I", zlib.crc32(kind + d)) for kind, d in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(width, bits, row, photometric=1, sample_format=1, samples=1):
    tags = {256: width, 257: 1, 258: bits, 262: photometric, 273: 8, 277: samples, 279: len(row), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(row)) + row + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("magic", ["P2", "P5"])
@pytest.mark.parametrize("maxval", [1, 15, 100, 254, 255, 256, 1023, 65534, 65535])
def test_a_pgm_keeps_its_levels_and_its_white(copy, tmp_path, magic, maxval):
    levels = np.unique(np.linspace(0, maxval, 300).astype(int))
    binary = levels.astype(">u2" if maxval > 255 else "u1").tobytes()
    pixels = binary if magic == "P5" else " ".join(map(str, levels)).encode()
    (tmp_path / "a.pgm").write_bytes(f"{magic} {len(levels)} 1 {maxval}\n".encode() + pixels)
    assert f"with white as {maxval}\n" in copy("a.pgm").err
    assert np.array_equal(np.load("out.npy"), [levels])
    copy("a.pgm", dtype="f64")
    assert np.array_equal(np.load("out.npy"), [levels / maxval])


STORED = {
    "colour.ppm": (b"P6 2 1 100\n" + bytes([7, 7, 7, 100, 100, 100]), [7, 100], 100),
    "4 bits.png": (png(2, 4, 0, b"\x3e"), [3, 14], 15),
    "2 bits with a key.png": (png(4, 2, 0, b"\x1b", key=1), [0, 3, 2, 3], 3),
    "16 bits with a key.png": (png(2, 16, 0, struct.pack(">2H", 300, 301), key=301), [300, 65535], 65535),
    "12 bits.tif": (tiff(2, 12, b"\x12\x3f\xff\0"), [0x123, 0xFFF], 4095),
    "white is zero.tif": (tiff(2, 16, struct.pack("<2H", 0, 65000), photometric=0), [65535, 535], 65535),
    "unsigned.tif": (tiff(2, 32, struct.pack("<2I", 5, 2**32 - 1)), [5, 2**32 - 1], 65535),
    "signed.tif": (tiff(2, 16, struct.pack("<2h", -5, 9), sample_format=2), [-5, 9], 65535),
}


@pytest.mark.parametrize("name", STORED)
def test_integers_get_the_stored_levels(copy, tmp_path, name):
    content, levels, white = STORED[name]
    (tmp_path / name).write_bytes(content)
    assert f"with white as {white}\n" in copy(name).err
    assert np.load("out.npy").tolist() == [levels]


REFUSED = {
    "rgb.png": (png(1, 16, 2, bytes(6)), "at most 8 bits"),
    "rgba.png": (png(1, 16, 6, bytes(8)), "at most 8 bits"),
    "alpha.png": (png(1, 16, 4, bytes(4)), "at most 8 bits"),
    "rgb.ppm": (b"P6 1 1 1023\n" + bytes(6), "at most 8 bits"),
    "rgb.tif": (tiff(1, 16, bytes(6), photometric=2, samples=3), "at most 8 bits"),
    "signed.tif": (tiff(2, 8, b"\xff\x01", sample_format=2), "signed 8-bit"),
    "unsigned.tif": (STORED["unsigned.tif"][0], "cannot hold the levels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_levels_that_would_be_cut_are_refused(copy, tmp_path, name):
    content, cause = REFUSED[name]
    (tmp_path / name).write_bytes(content)
    done = copy(name, dtype="i32")
    assert (done.status, cause in done.err, (tmp_path / "out.npy").exists()) == (2, True, False)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_several_pages_are_refused(copy, suffix):
    first, *others = (Image.fromarray(NOISE // step) for step in (1, 2, 3))
    first.save(f"a.{suffix}", save_all=True, append_images=others)
    done = copy(f"a.{suffix}")
    assert (done.status, "holds 3 pages" in done.err) == (2, True)


@pytest.mark.parametrize(("name", "kind"), [("a.tif", "TIFF"), ("a.jpg", "MPO")])
def test_a_preview_is_not_a_page(copy, name, kind):
    preview = Image.fromarray(NOISE[::4, ::4])
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    Image.new("L", (16, 8), 77).save(name, kind, save_all=True, append_images=[preview])
    assert copy(name).status == 0
    assert np.array_equal(np.load("out.npy"), np.full((8, 16), 77))


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif", "webp", "pgm", "jpg"])
def test_levels_are_written_exactly_or_the_loss_is_told(copy, suffix):
    np.save("a.npy", NOISE)
    told = copy("a.npy", f"a.{suffix}", "u8").err
    assert copy(f"a.{suffix}").status == 0
    assert np.array_equal(np.load("out.npy"), NOISE) == ("lossy" not in told) == (suffix != "jpg")


@pytest.mark.parametrize(("suffix", "side"), [("gif", 65535), ("jpg", 65500), ("webp", 16383)])
def test_a_side_past_the_limit_of_a_format_is_refused(copy, tmp_path, suffix, side):
    for shape in [(1, side + 1), (side + 1, 1)]:
        np.save("a.npy", np.zeros(shape, np.uint8))
        done = copy("a.npy", f"a.{suffix}", "u8")
        assert (done.status, f"more than {side} pixels" in done.err) == (2, True)
        assert not (tmp_path / f"a.{suffix}").exists()
    np.save("a.npy", np.zeros((1, side), np.uint8))
    assert copy("a.npy", f"a.{suffix}", "u8").status == 0
