"""What our decoders share, and how any decoder is called."""

from torch import Tensor, nn

from pyg_rec._checks import check_edge_shape
from pyg_rec.nn.base import Decoder
from pyg_rec.nn.encoders.shallow import take_nodes
from pyg_rec.nn.hooks import is_watched
from pyg_rec.scoring.base import BaseScorer


class PairDecoder(Decoder):
    """A decoder whose score depends on the two vectors alone."""

    def forward(self, z_user: Tensor, z_item: Tensor, edge_label_index: Tensor) -> Tensor:
        """One logit for each (user, item) column of ``edge_label_index``."""
        check_edge_shape("edge_label_index", edge_label_index)
        nodes = edge_label_index[0], edge_label_index[1]
        return self.logits(*take_nodes((z_user, z_item), nodes))

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        """Logits ``[...]`` from vectors ``[..., width]``, whose leading dimensions broadcast."""
        raise NotImplementedError

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> BaseScorer:
        """The quickest way to rank with these embeddings. It owns all the tensors it needs."""
        raise NotImplementedError

    def _check_width(self, users: Tensor, items: Tensor, width: int) -> None:
        if users.size(-1) != width or items.size(-1) != width:
            raise ValueError(
                f"{type(self).__name__} takes embeddings of width {width}, got {users.size(-1)} "
                f"for users and {items.size(-1)} for items"
            )


def is_plain(decoder: nn.Module) -> bool:
    """Whether ``decoder.logits`` can stand in for a call of it."""
    return type(decoder).forward is PairDecoder.forward and not is_watched(decoder)


def call_decoder(decoder: nn.Module, z_user: Tensor, z_item: Tensor, pairs: Tensor) -> Tensor:
    logits = decoder(z_user, z_item, pairs)
    if logits.shape not in ((pairs.size(1),), (pairs.size(1), 1)):
        raise ValueError(
            f"a decoder must return one logit for each of the {pairs.size(1)} pairs, "
            f"got shape {list(logits.shape)}"
        )
    return logits.flatten()
