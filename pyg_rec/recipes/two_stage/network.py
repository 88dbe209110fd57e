"""The ranker's network, which maps a pair's features to its score."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MEMBERS = 4
_HIDDEN = 32


class Network(nn.Module):
    """Add the mean of a few small MLPs to the first feature. Untrained, they add zero.

    Features are clamped to the range that training saw. Beyond it, as for an item far down the
    retriever's list, the correction stops changing, so the retriever's order is kept.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    spread: Tensor  # The standard deviation. Model files have it under this name.

    def __init__(self, num_features: int, generator: torch.Generator) -> None:
        super().__init__()
        for name, value in (("low", 0.0), ("high", 0.0), ("centre", 0.0), ("spread", 1.0)):
            self.register_buffer(name, torch.full((num_features,), value))
        hidden = torch.randn(MEMBERS, num_features, _HIDDEN, generator=generator)
        self.hidden = nn.Parameter(hidden / num_features**0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, _HIDDEN))
        self.output = nn.Parameter(torch.zeros(MEMBERS, _HIDDEN, 1))
        self.direct = nn.Parameter(torch.zeros(MEMBERS, num_features, 1))
        self.float()  # Whatever torch's default is.

    def calibrate(self, features: Tensor) -> None:
        """Set the clamping range and the standardisation from ``features`` [pairs, features]."""
        self.low, self.high = features.aminmax(dim=0)
        deviation, self.centre = torch.std_mean(features, dim=0, correction=0)
        self.spread = deviation.clamp(min=1e-3)

    def members(self, features: Tensor, which: slice = slice(None)) -> Tensor:
        """Return each member's scores [members, pairs], from [members or 1, pairs, features]."""
        weights = self.hidden, self.bias, self.output, self.direct
        first, bias, output, direct = (weight[which].mT for weight in weights)
        x = features.clamp(self.low, self.high).sub_(self.centre).div_(self.spread)
        # With the pairs as columns, no product is of a tall matrix and a vector, which is slow.
        x = x.mT.expand(len(first), -1, -1)
        hidden = F.silu(torch.baddbmm(bias, first, x))
        return features[..., 0] + torch.baddbmm(output @ hidden, direct, x).squeeze(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.members(features.flatten(0, -2)[None]).mean(0).view(features.shape[:-1])
