"""Teaching the ranker, from pairs that the models under it have not seen."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_rec._random import generator_for
from pyg_rec.evaluation.metrics import accuracy
from pyg_rec.evaluation.validation import Validation, cutoff_of
from pyg_rec.ops.topk import PADDING, Eligible
from pyg_rec.reranking.network import MEMBERS, Network
from pyg_rec.reranking.ranker import Ranker
from pyg_rec.scoring.ranking import top_k

_MIN_STEPS, _MAX_STEPS = 40, 400
_USERS_PER_STEP = 3
_CHECKS = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)  # As shares of the steps.
_BATCH_LISTS = 96
_LR, _WEIGHT_DECAY = 0.02, 0.05
_CALIBRATION_LISTS = 2048


class Lists(NamedTuple):
    """Each validation user's candidates."""

    features: Tensor  # [users, candidates, features]
    hits: Tensor
    present: Tensor  # False where a short list is padded.
    num_held_out: Tensor

    def take(self, users: Tensor) -> "Lists":
        return Lists(*(part[users] for part in self))


def candidate_lists(ranker: Ranker, validation: Validation, depth: int) -> Lists:
    held_out, retriever = validation.held_out, ranker.features.retriever
    users = held_out.users
    items = top_k(retriever, users, depth, Eligible(held_out.excluded)).items
    features = torch.cat(list(ranker.feature_blocks(users, items.clamp(min=0))))
    hits, counts = held_out.truth.contains(users[:, None], items), held_out.truth.row_lengths()
    return Lists(features, *(x.to(ranker.device) for x in (hits, items != PADDING, counts[users])))


def train_network(lists: Lists, metric: str, seed: int) -> tuple[Network, Tensor]:
    """The network, and each user's figure from the member that did not learn from that user.

    Those users also say how long to train, so with few of them the network stays near its start.
    """
    generator, device = generator_for(seed), lists.features.device
    network = Network(lists.features.size(2), generator).to(device)
    order = torch.randperm(len(lists.hits), generator=generator).to(device)
    sample = lists.take(order[:_CALIBRATION_LISTS])
    network.calibrate(sample.features[sample.present])
    informative = order[lists.hits.any(1)[order]]
    member_of = torch.zeros_like(order)
    member_of[informative] = torch.arange(len(informative), device=device) % MEMBERS
    if len(informative) >= 2 * MEMBERS:
        network = _trained(network, lists, informative, member_of, generator)
    network.requires_grad_(False)
    scores = _unseen_scores(network, lists, torch.arange(len(order), device=device), member_of)
    k = cutoff_of(metric)
    ranked = lists.hits.gather(1, scores.topk(min(k, scores.size(1))).indices)
    return network, accuracy(ranked, lists.num_held_out, k)[metric.partition("@")[0]].cpu()


def _trained(
    network: Network, lists: Lists, users: Tensor, member_of: Tensor, generator: torch.Generator
) -> Network:
    pools = [users[member_of[users] != member] for member in range(MEMBERS)]
    optimizer = torch.optim.AdamW(network.parameters(), _LR, weight_decay=_WEIGHT_DECAY)
    best, least, best_step = network, torch.inf, 0
    judged = lists._replace(features=lists.hits).take(users)  # With no copy of the features.
    steps = min(max(len(users) // _USERS_PER_STEP, _MIN_STEPS), _MAX_STEPS)
    checks = {round(share * steps) for share in _CHECKS}
    for step in range(steps + 1):
        if step in checks:
            loss = float(_loss(_unseen_scores(network, lists, users, member_of), judged))
            if loss < least:
                best, least, best_step = copy.deepcopy(network), loss, step
            elif step >= max(4 * best_step, _MIN_STEPS):
                break
        drawn = [p[torch.randperm(len(p), generator=generator)[:_BATCH_LISTS]] for p in pools]
        batch = lists.take(torch.stack([some[: min(map(len, drawn))] for some in drawn]))
        optimizer.param_groups[0]["lr"] = _LR * (1 - step / steps)
        with torch.enable_grad():
            scores = network.members(batch.features.flatten(1, 2)).view_as(batch.hits)
            _loss(scores, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    return best


def _loss(scores: Tensor, lists: Lists) -> Tensor:
    """A softmax over each list. Every user weighs the same, as they do in the metrics."""
    log_chances = scores.masked_fill(~lists.present, -1e4).log_softmax(-1)
    return -((log_chances * lists.hits).sum(-1) / lists.num_held_out).mean()


@torch.no_grad()
def _unseen_scores(network: Network, lists: Lists, users: Tensor, member_of: Tensor) -> Tensor:
    blocks = []
    for block in users.split(_BATCH_LISTS):
        scores = network.members(lists.features[block].flatten(0, 1)[None])
        own = scores.view(MEMBERS, len(block), -1)[member_of[block], torch.arange(len(block))]
        blocks.append(own.masked_fill(~lists.present[block], -torch.inf))
    return torch.cat(blocks)
