"""The stack of layers that the MLP and NeuMF decoders share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_counts, check_number


class Tower(nn.Module):
    """Linear layers with ReLUs, applied to the concatenated user and item embeddings."""

    def __init__(self, embedding_dim: int, hidden_dims: Sequence[int], dropout: float) -> None:
        super().__init__()
        check_count("embedding_dim", embedding_dim)
        check_counts("hidden_dims", hidden_dims)
        check_number("dropout", dropout, zero=True, below=1)
        self.dropout = dropout
        widths = (2 * embedding_dim, *hidden_dims)
        self.lins = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in self._linears():
            nn.init.xavier_uniform_(lin.weight)
            nn.init.zeros_(lin.bias)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        h = torch.cat(torch.broadcast_tensors(users, items), dim=-1)
        for lin in self.lins:
            h = lin(F.dropout(h, self.dropout) if self.dropout and self.training else h).relu()
        return h

    def on_indices(self, z_user: Tensor, z_item: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the tower in eval mode, on indices. Its first layer runs once for each node."""
        first, *rest = self._linears()
        user_weight, item_weight = first.weight.chunk(2, dim=1)
        user_half, item_half = F.linear(z_user, user_weight, first.bias), z_item @ item_weight.T

        def hidden(users: Tensor, items: Tensor) -> Tensor:
            h = (user_half[users] + item_half[items]).relu_()
            for lin in rest:
                h = lin(h).relu_()
            return h

        return hidden

    def optional_config(self) -> dict[str, float]:
        """Omit ``dropout`` if it is 0, so that checkpoints older than that argument still match."""
        return {"dropout": self.dropout} if self.dropout else {}

    def _linears(self) -> list[nn.Linear]:
        return [lin for lin in self.lins if isinstance(lin, nn.Linear)]


def reset_output(lin: nn.Linear) -> None:
    """Apply LeCun's uniform initialisation, which NCF uses for its output layer."""
    nn.init.kaiming_uniform_(lin.weight, nonlinearity="linear")
    nn.init.zeros_(lin.bias)
