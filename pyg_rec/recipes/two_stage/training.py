"""Train the ranker, on held-out pairs that the base models have not seen."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_rec._random import generator_for
from pyg_rec.data.log import Log
from pyg_rec.evaluation.validation import Validation, cutoff_of
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.topk import PADDING, Eligible, TopK
from pyg_rec.recipes.two_stage.network import MEMBERS, Network
from pyg_rec.recipes.two_stage.ranker import Ranker

_MIN_STEPS, _MAX_STEPS = 40, 400
_USERS_PER_STEP = 3
_CHECKS = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)  # Validate at these shares of the steps.
_MIN_BATCH_LISTS, _MAX_BATCH_LISTS = 24, 96
_BATCHES_PER_PASS = 50
_SCORED_LISTS = 256
_CHECKED_LISTS = 1024  # Of each fold.
_LR, _WEIGHT_DECAY = 0.02, 0.05
_CALIBRATION_LISTS = 2048
_DELAY_POWER = 1.25
_MOST_FULL_FLOATS = 1 << 28


class Lists(NamedTuple):
    """Hold the candidate lists of the validation users who have a held-out item among them."""

    features: Tensor  # [users, candidates, features]
    hits: Tensor  # A mask, or weights that sum to at most `num_held_out`.
    present: Tensor  # False where a short list is padded.
    num_held_out: Tensor

    def take(self, users: Tensor) -> "Lists":
        rows = users.flatten()
        return Lists(*(part.index_select(0, rows).unflatten(0, users.shape) for part in self))


def train_ranker(
    ranker: Ranker, validation: Validation, depth: int, seed: int, is_hidden: Tensor | None = None
) -> Tensor:
    """Train a new network for ``ranker``, and return each validation user's out-of-fold metric.

    Among new items, only the hidden ones are candidates, since no other can be a held-out item.
    """
    held_out, allowed = validation.held_out, None
    if is_hidden is not None and ranker.content_signal is not None:
        allowed = is_hidden | ~ranker.content_signal.is_new.cpu()
    unseen = Eligible(held_out.excluded, allowed)
    found = ranker.candidates(held_out.users, depth, unseen)
    hits = held_out.truth.contains(held_out.users[:, None], found.items)
    # A list with no hit has no gradient and scores 0 in any order, so it needs no features.
    kept, ranked = hits.any(1), found.items[:, : cutoff_of(validation.metric)].clone()
    if kept.any():
        users, found = held_out.users[kept], TopK(*(part[kept] for part in found))
        features = _features(ranker.for_lists(users, found, unseen), found.items.clamp(min=0))
        labels = hits[kept], found.items != PADDING, held_out.truth.row_lengths()[users]
        if held_out.weights is not None and ranker.models.sequence is not None:
            weights, totals = _looked_up(held_out.weights.take_rows(users), found.items)
            labels = weights * hits[kept], labels[1], totals
        lists = Lists(features, *(part.to(ranker.device) for part in labels))
        ranker.network, positions = train_network(lists, ranked.size(1), seed)
        ranked[kept] = found.items.gather(1, positions)
    return validation.of_lists(ranked)


def soonest_first(log: Log, truth: SparseMatrix) -> SparseMatrix:
    """Weight each held-out pair by how soon it follows the user's training events.

    With equal weights, the ranker predicts the very next item poorly. With only the next item, it
    predicts the later ones poorly.
    """
    rows = truth.contains(log.owners, log.items)
    owners, ages = log.owners[rows], log.ages[rows]
    oldest = ages.new_zeros(log.shape[0]).scatter_reduce_(0, owners, ages, "amax")
    weights = (1 + oldest[owners] - ages).float() ** -_DELAY_POWER
    return SparseMatrix.from_entries((owners, log.items[rows]), weights, log.shape)


def _looked_up(matrix: SparseMatrix, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's values at those of its ``columns`` that it has, and its sum."""
    (rows, own), values, width = matrix.indices(), matrix.csr.values, matrix.shape[1]
    asked = torch.arange(len(columns))[:, None] * width + columns
    slots = torch.searchsorted(rows * width + own, asked).clamp(max=len(values) - 1)
    return values[slots], values.new_zeros(len(columns)).index_add_(0, rows, values)


def _features(ranker: Ranker, items: Tensor) -> Tensor:
    """Return [users, candidates, features], in half precision if they would fill much memory."""
    shape = *items.shape, ranker.num_features
    dtype = torch.float32 if math.prod(shape) <= _MOST_FULL_FLOATS else torch.float16
    job = f"training two-stage's ranker on {items.numel():,} candidates with {shape[2]} features"
    require_memory(math.prod(shape) * dtype.itemsize, job, "lower num_candidates")
    features, start = torch.empty(shape, dtype=dtype, device=ranker.device), 0
    for block in ranker.feature_blocks(torch.arange(len(items)), items):
        features[start : (start := start + len(block))] = block
    return features


def train_network(lists: Lists, k: int, seed: int) -> tuple[Network, Tensor]:
    """Return the trained network, and the positions of each list's out-of-fold top ``k``.

    The out-of-fold loss also decides when to stop, so with few users the network stays near its
    start.
    """
    generator, device = generator_for(seed), lists.features.device
    network = Network(lists.features.size(2), generator).to(device)
    order = torch.randperm(len(lists.hits), generator=generator).to(device)
    sample = lists.take(order[:_CALIBRATION_LISTS])
    network.calibrate(sample.features[sample.present].float())
    folds = [order[member::MEMBERS] for member in range(MEMBERS)]
    if len(order) >= 2 * MEMBERS:
        network = _trained(network, lists, folds, generator)
    network.requires_grad_(False)
    positions = _out_of_fold_scores(network, lists, folds).topk(k).indices
    return network, positions[torch.cat(folds).argsort()].cpu()


def _trained(
    network: Network, lists: Lists, folds: list[Tensor], generator: torch.Generator
) -> Network:
    """Train each ensemble member on all folds but its own. Only the checks wait for a GPU."""
    checked = [fold[:_CHECKED_LISTS] for fold in folds]
    optimizer = torch.optim.AdamW(network.parameters(), _LR, weight_decay=_WEIGHT_DECAY, fused=True)
    best, least, best_step = network, torch.inf, 0
    # The loss reads no features, so `hits` stands in for them, which saves a copy.
    checked_lists = lists._replace(features=lists.hits).take(torch.cat(checked))
    steps = min(max(len(lists.hits) // _USERS_PER_STEP, _MIN_STEPS), _MAX_STEPS)
    checks = {round(share * steps) for share in _CHECKS}
    for step, drawn in enumerate(_batches(folds, steps + 1, generator)):
        if step in checks:
            loss = float(_loss(_out_of_fold_scores(network, lists, checked), checked_lists))
            if loss < least:
                best, least, best_step = copy.deepcopy(network), loss, step
            elif step >= max(4 * best_step, _MIN_STEPS):
                break
        batch = lists.take(drawn)
        optimizer.param_groups[0]["lr"] = _LR * (1 - step / steps)
        with torch.enable_grad():
            scores = network.members(batch.features.flatten(1, 2).float()).view_as(batch.hits)
            _loss(scores, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    return best


def _batches(folds: list[Tensor], steps: int, generator: torch.Generator) -> Tensor:
    """Draw [steps, members, lists] of users. A member sees all of its users before any repeats."""
    pools = [torch.cat(folds[:member] + folds[member + 1 :]) for member in range(MEMBERS)]
    fewest = min(map(len, pools))
    size = min(max(fewest // _BATCHES_PER_PASS, _MIN_BATCH_LISTS), _MAX_BATCH_LISTS, fewest)
    draws = []
    for pool in pools:
        passes = math.ceil(steps * size / len(pool))
        order = torch.cat([torch.randperm(len(pool), generator=generator) for _ in range(passes)])
        draws.append(pool[order[: steps * size].to(pool.device)].view(steps, size))
    return torch.stack(draws, dim=1)


def _loss(scores: Tensor, lists: Lists) -> Tensor:
    """Return the softmax loss over each list. Every user has equal weight, as in the metrics."""
    log_probabilities = scores.masked_fill(~lists.present, -1e4).log_softmax(-1)
    return -((log_probabilities * lists.hits).sum(-1) / lists.num_held_out).mean()


@torch.no_grad()
def _out_of_fold_scores(network: Network, lists: Lists, folds: list[Tensor]) -> Tensor:
    """Score each fold's users with the ensemble member that was not trained on them."""
    blocks = []
    for member, fold in enumerate(folds):
        for block in fold.split(_SCORED_LISTS):
            features = lists.features.index_select(0, block).flatten(0, 1)[None].float()
            scores = network.members(features, slice(member, member + 1))
            present = lists.present[block]
            blocks.append(scores.view_as(present).masked_fill(~present, -torch.inf))
    return torch.cat(blocks)
