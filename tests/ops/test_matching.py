import pytest
import torch

from domain_adapt.ops.matching import TopAnchorsMatcher


@pytest.mark.parametrize("boxes", [0, 1, 6])
def test_each_box_takes_its_best_anchors(boxes):
    overlaps = torch.rand(boxes, 20) * torch.linspace(0.1, 1, boxes)[:, None]
    claims = {}
    for box, row in enumerate(overlaps.tolist()):
        for rank, anchor in enumerate(sorted(range(20), key=row.__getitem__, reverse=True)[:5]):
            if rank == 0 or row[anchor] >= 0.15:
                claims.setdefault(anchor, []).append((row[anchor], box))
    matches, positive = TopAnchorsMatcher(5)(overlaps)
    found = {anchor: matches[anchor].item() for anchor in range(20) if positive[anchor]}
    assert found == {anchor: max(rivals)[1] for anchor, rivals in claims.items()}
