"""The signal of a learned encoder of the ordered history."""

import copy
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self

import torch
from torch import Tensor

from pyg_rec.data.log import Log
from pyg_rec.nn.encoders.sequence import PooledSequence, encode_log
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import Eligible, top_k_scores
from pyg_rec.recipes.two_stage.candidates import Proposal
from pyg_rec.recipes.two_stage.signals import REFERENCE_DEPTH, mean_of_found
from pyg_rec.recipes.two_stage.users import Users
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats
from pyg_rec.storage.weights import load_weights, weights_of

_VOTES = 3.0


@dataclass(frozen=True)
class SequenceModel:
    """Hold a trained ``PooledSequence``'s embeddings, and its weights for new histories."""

    z_user: Tensor
    z_item: Tensor
    config: Tree
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, fitted: Any) -> Self:
        """Take what is needed from a fit of the ``sequence`` recipe."""
        encoder, vectors = fitted.model.encoder, fitted.scorer.embeddings()
        weights = {name: weight.cpu() for name, weight in weights_of(encoder).items()}
        return cls(vectors.users.float(), vectors.items.float(), encoder.config(), weights)

    @derived
    def encoder(self) -> PooledSequence:
        # Import PyG first. On the meta device, the tensors that it creates would have no values.
        import_module("torch_geometric")
        with torch.device("meta"):  # Shapes alone, and no draw from the caller's generator.
            encoder = PooledSequence(len(self.z_user), len(self.z_item), **self.config)
        load_weights(encoder, copy.copy(self.weights), assign=True)
        return encoder.eval()

    @torch.no_grad()
    def encode(self, log: Log) -> Tensor:
        return encode_log(self.encoder, log.to(torch.device("cpu"))).to(self.z_item)

    def to(self, device: torch.device) -> Self:
        return replace(self, z_user=self.z_user.to(device), z_item=self.z_item.to(device))

    def state(self) -> Tree:
        vectors = {"users": self.z_user, "items": self.z_item}
        return vectors | {"config": self.config, "weights": self.weights}

    @classmethod
    def from_state(cls, state: Tree, shape: tuple[int, int]) -> Self:
        width = state["config"]["embedding_dim"] + 1
        z_user, z_item = (
            checked_floats(f"its sequence model's {key}", state[key], (count, width), torch.float32)
            for key, count in zip(("users", "items"), shape, strict=True)
        )
        return cls(z_user, z_item, state["config"], state["weights"])


class SequenceSignal:
    """Give the sequence model's score, relative to the user's best and as a log probability."""

    num_features = 2

    def __init__(self, model: SequenceModel, repeats: bool) -> None:
        self._z_item, self._repeats = model.z_item, repeats

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        scores, everyone = self._scores(users), torch.arange(len(users), device=items.device)
        eligible = Eligible(None if self._repeats else users.rows)
        best = top_k_scores(scores, REFERENCE_DEPTH, everyone, eligible).scores
        own = scores.gather(1, items)
        return [own - mean_of_found(best), own - scores.logsumexp(1, keepdim=True)]

    def proposals(self, users: Users) -> list[Proposal]:
        scores = self._scores(users)
        return [Proposal(scores.sub_(scores.amin(1, keepdim=True) - 1), _VOTES, share=1.0)]

    def _scores(self, users: Users) -> Tensor:
        assert users.sequence_vectors is not None
        return users.sequence_vectors @ self._z_item.T
