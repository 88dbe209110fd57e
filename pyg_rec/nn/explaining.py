"""Split a LightGCN score exactly into the contributions of the user's own items."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.data.graph import graph_on
from pyg_rec.nn import CosineDecoder, DotDecoder, GMFDecoder, LightGCN, Model
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.ops.diffusion import diffuse
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.base import Explanation

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_DECODERS = (DotDecoder, CosineDecoder, GMFDecoder)


@dataclass(frozen=True)
class Messages:
    r"""LightGCN's user vector, split by the item that each message last passed through.

    With N the normalised adjacency, :math:`z_u = \alpha_0 x_u + \sum_i N_{ui} g_i`, where
    :math:`g = \sum_{k \ge 1} \alpha_k x^{(k-1)}` is the same diffusion one layer shorter.
    """

    matrix: SparseMatrix
    sent: Tensor  # g: the vector that each item sends to its users.
    z_item: Tensor
    user_scale: Tensor  # What the decoder multiplies each user's vector by.
    popularity: float

    @classmethod
    def of(cls, model: Model, served: Tensor, graph: HeteroData) -> Messages | None:
        """Return ``None`` unless ``served`` holds a LightGCN's items, under a linear decoder."""
        encoder, decoder = model.encoder, model.decoder
        # The formula holds for exactly these classes, and not for their subclasses.
        if type(encoder) is not LightGCN or type(decoder) not in _DECODERS:
            return None
        if len(encoder.convs) == 0:
            return None
        graph = graph_on(graph, encoder.alpha.device)
        x, alpha = encoder.embedding(graph), encoder.alpha.tolist()
        matrix = user_item_matrix(graph, x[0].dtype)
        z_user, z_item = diffuse(matrix, x, alpha)
        user_scale = z_user.new_ones(len(z_user))
        if type(decoder) is CosineDecoder:
            user_scale = 1 / (decoder.temperature * z_user.norm(dim=1).clamp(min=1e-12))
            z_item = F.normalize(z_item)
        # The user may have trained the module further since the fit, or replaced a layer.
        if not torch.allclose(z_item, served[:, : z_item.size(1)], rtol=1e-3, atol=1e-5):
            return None
        sent = diffuse(matrix, x, alpha[1:])[1] if len(alpha) > 2 else alpha[1] * x[1]
        if type(decoder) is GMFDecoder:
            sent = sent * decoder.lin.weight[0]
        return cls(matrix, sent, served, user_scale, model.popularity)

    def explain(self, user: int, item: int, score: float) -> Explanation:
        _, items, weights = self.matrix.take_rows(torch.tensor([user], device=self.sent.device)).csr
        z_item, width = self.z_item[item], self.sent.size(1)
        terms = (
            (weights * self.user_scale[user] * (self.sent[items] @ z_item[:width])).double().cpu()
        )
        remainders = {"popularity": self.popularity * float(z_item[-1])} if self.popularity else {}
        remainders["user's own vector"] = score - float(terms.sum()) - sum(remainders.values())
        return Explanation(score, items.long().cpu(), terms, remainders, exact=True)
