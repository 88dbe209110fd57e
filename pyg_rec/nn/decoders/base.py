"""What our decoders share, and how any decoder is called."""

from torch import Tensor, nn

from pyg_rec._checks import check_edge_shape
from pyg_rec.nn.base import Decoder
from pyg_rec.nn.encoders.shallow import take_nodes
from pyg_rec.nn.hooks import is_watched
from pyg_rec.scoring.base import BaseScorer


class PairDecoder(Decoder):
    """A decoder whose score depends only on the pair's two embeddings, not on their indices."""

    def forward(self, z_user: Tensor, z_item: Tensor, edge_label_index: Tensor) -> Tensor:
        """Score the given (user, item) pairs.

        Args:
            z_user: The embeddings of all users, of shape ``[users, width]``.
            z_item: The embeddings of all items, of shape ``[items, width]``.
            edge_label_index: The pairs, of shape ``[2, pairs]``, with users in row 0.

        Returns:
            The logits, of shape ``[pairs]``.
        """
        check_edge_shape("edge_label_index", edge_label_index)
        nodes = edge_label_index[0], edge_label_index[1]
        return self.logits(*take_nodes((z_user, z_item), nodes))

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        """Score user and item embeddings that are already paired row by row.

        Args:
            z_user: User embeddings, of shape ``[..., width]``.
            z_item: Item embeddings, of shape ``[..., width]``. The leading dimensions broadcast
                with those of ``z_user``.

        Returns:
            The logits, of shape ``[...]``.

        Example:
            >>> import torch
            >>> from pyg_rec.nn import DotDecoder
            >>> z_user, z_item = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.eye(2)
            >>> DotDecoder().logits(z_user, z_item).tolist()
            [1.0, 4.0]
            >>> DotDecoder().logits(z_user[:, None], z_item).tolist()  # Every user with every item.
            [[1.0, 2.0], [3.0, 4.0]]
        """
        raise NotImplementedError

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> BaseScorer:
        """Return the fastest scorer for these embeddings. It owns all the tensors that it needs."""
        raise NotImplementedError

    def _check_width(self, users: Tensor, items: Tensor, width: int) -> None:
        if users.size(-1) != width or items.size(-1) != width:
            raise ValueError(
                f"{type(self).__name__} takes embeddings of width {width}, got {users.size(-1)} "
                f"for users and {items.size(-1)} for items; make the encoder's output that wide"
            )


def is_plain(decoder: nn.Module) -> bool:
    """Return whether calling ``decoder.logits`` is equivalent to calling the decoder."""
    return type(decoder).forward is PairDecoder.forward and not is_watched(decoder)


def call_decoder(decoder: nn.Module, z_user: Tensor, z_item: Tensor, pairs: Tensor) -> Tensor:
    logits = decoder(z_user, z_item, pairs)
    if logits.shape not in ((pairs.size(1),), (pairs.size(1), 1)):
        raise ValueError(
            f"a decoder must return one logit for each of the {pairs.size(1)} pairs, "
            f"got shape {list(logits.shape)}"
        )
    return logits.flatten()
