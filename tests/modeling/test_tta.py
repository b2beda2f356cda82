import pytest
import torch
from torchvision.ops import masks_to_boxes

from domain_adapt.modeling.tta import detect_augmented

HEIGHT, WIDTH = 300, 450


def finds_the_bright_patch(pixels):
    """One query an image, of two classes."""
    mask = pixels[:, 0] > 0.5
    if not mask.any():
        return torch.zeros(1, 1, 2), torch.zeros(1, 1, 4)
    corners = masks_to_boxes(mask) + torch.tensor([0, 0, 1, 1])
    return torch.tensor([[[0.0, 0.8]]]), (corners / torch.tensor(mask.shape[:0:-1] * 2))[None]


@pytest.mark.parametrize("names", [["grey"], ["tiles"], ["grey", "tiles"]])
@pytest.mark.parametrize("seed", range(8))
def test_an_object_is_found_once_in_its_place_and_with_its_score(names, seed):
    """Wherever it lies, and whether or not a tile can hold it."""
    torch.manual_seed(seed)
    sides = torch.tensor([WIDTH, HEIGHT])
    size = (sides * (0.1 + 0.7 * torch.rand(2))).int()
    x, y = ((sides - size) * torch.rand(2)).int().tolist()
    pixels = torch.zeros(1, 3, HEIGHT, WIDTH)
    pixels[..., y : y + size[1], x : x + size[0]] = 1
    ((boxes, scores, labels),) = detect_augmented(finds_the_bright_patch, pixels, names, 10)
    sure = scores > 0.01
    assert (labels[sure].tolist(), scores[sure].tolist()) == ([1], [pytest.approx(0.8)])
    expected = [x, y, x + size[0].item(), y + size[1].item()]
    assert (boxes[sure][0] * sides.repeat(2)).tolist() == pytest.approx(expected, abs=1.5)
