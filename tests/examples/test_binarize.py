import pytest
import torch
import torch.nn.functional as F

from benchmarks.workloads.base import Data
from benchmarks.workloads.windows import BINARIZE


@pytest.fixture(scope="module")
def page(device):
    """A scanned page of text, whose left side lies in shadow."""
    return (torch.from_numpy(pytest.importorskip("skimage.data").page()) / 255).to(device)


def su_binarization(img):
    """The method of Su, Lu and Tan in plain PyTorch, with Otsu's threshold from a histogram of floats."""

    def windows(values):
        return F.unfold(F.pad(values[None, None], [1] * 4, "replicate"), 3).view(9, *img.shape)

    pixels = windows(img)
    contrast = (pixels.amax(0) - pixels.amin(0)) / (pixels.amax(0) + pixels.amin(0) + 1e-10)
    counts = contrast.histc(256, 0, 1)
    moments = counts * torch.linspace(0, 1, 256)
    below, above = counts.cumsum(0), counts.flip(0).cumsum(0).flip(0)
    mean_below, mean_above = moments.cumsum(0) / below, moments.flip(0).cumsum(0).flip(0) / above
    threshold = (below[:-1] * above[1:] * (mean_below[:-1] - mean_above[1:]) ** 2).argmax() / 256
    edges = windows(torch.where(contrast < threshold, 0.0, 1.0))
    count = sum(edges)  # Python's sum adds in order, as the kernel does
    level = (sum(pixels * edges) / count).nan_to_num(0)
    spread = (sum(((pixels - level) * edges) ** 2) / 9).sqrt().nan_to_num(0)
    return ((count >= 3) & (img <= level + spread / 2)).float()


@pytest.mark.parametrize("skip_empty", [True, False])
def test_every_backend_gives_the_same_bits(page, skip_empty, backend):
    ink = BINARIZE.kernel(backend)(page, SKIP_EMPTY=skip_empty)
    assert torch.equal(ink, BINARIZE.kernel("reference")(page, SKIP_EMPTY=skip_empty))


@pytest.mark.parametrize("picture", ["page", "noise"])
def test_without_skipping_it_is_the_plain_method(page, picture, backend, device):
    """Noise leaves the lowest bins empty, so that a NaN wins the argmax."""
    img = page if picture == "page" else Data(device).uniform(70, 90)
    assert torch.equal(BINARIZE.kernel(backend)(img, SKIP_EMPTY=False).cpu(), su_binarization(img.cpu()))


def test_it_finds_the_text_in_shadow_and_in_light(page, backend):
    ink = BINARIZE.kernel(backend)(page).bool()
    for grey, marked in zip(page.chunk(4, 1), ink.chunk(4, 1), strict=True):
        assert 0.03 < marked.float().mean() < 0.25
        assert grey[marked].mean() < grey[~marked].mean() - 0.15
