"""Full ranking, and ranking against sampled items."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec._random import generator_for
from pyg_rec.data.matrices import item_degrees, pair_matrix
from pyg_rec.evaluation.custom_metrics import CustomMetric, TopLists, require_per_user
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.metrics import accuracy_at, diversity, exposure_of
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import PADDING, Eligible
from pyg_rec.sampling.negatives import UnseenItems
from pyg_rec.scoring.ranking import top_k, top_k_among
from pyg_rec.scoring.scorer import Scorer, device_of

PROTOCOLS = ("full", "sampled")
FULL_RANKING = "full ranking"
DEFAULT_NEGATIVES = 99
_SAMPLED_METRICS = ("hit_ratio", "ndcg", "mrr")  # With one positive, the rest repeat these.
_PARTS = ("repeat_", "new_")  # These metrics are NaN for a user with no such held-out item.
_METRICS_OF_PARTS = ("recall@", "ndcg@")
_LIST_ENTRIES = 1 << 20  # Held at once, however many users there are and however deep k is.

ListMaker = Callable[[Tensor, int], Tensor]  # From users and a depth to their items, best first.


@dataclass(frozen=True)
class Measurements:
    protocol: str
    users: Tensor
    per_user: dict[str, Tensor]
    dropped: dict[str, int]
    overall: dict[str, float] = field(default_factory=dict)
    segments: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def means(self) -> dict[str, float]:
        return {
            name: float(v.nanmean() if name.startswith(_PARTS) else v.mean())
            for name, v in self.per_user.items()
        } | self.overall


def in_words(protocol: str) -> str:
    """Spell out a protocol such as ``1 + 99 sampled items``, for a heading or a caption."""
    return re.sub(r"^1 \+ ", "ranking of each held-out item against ", protocol)


def full_ranking(
    scorer: Scorer, held_out: HeldOut, ks: Sequence[int], custom: Sequence[CustomMetric] = ()
) -> Measurements:
    """Rank every item that is not excluded, for each user who has held-out items."""
    return measure_lists(lists_of(scorer, held_out), held_out, ks, custom, device_of(scorer))


def lists_of(scorer: Scorer, held_out: HeldOut) -> ListMaker:
    device = device_of(scorer)
    eligible = Eligible(held_out.excluded.to(device))
    rank = top_k if held_out.fallback is None else held_out.fallback.top_k
    return lambda users, depth: rank(scorer, users.to(device), depth, eligible).items


def user_blocks(users: Tensor, depth: int, num_items: int) -> tuple[Tensor, ...]:
    return users.split(max(_LIST_ENTRIES // min(depth, num_items), 1)) if len(users) else ()


def measure_lists(
    make_lists: ListMaker,
    held_out: HeldOut,
    ks: Sequence[int],
    custom: Sequence[CustomMetric] = (),
    device: torch.device = CPU,
) -> Measurements:
    """Measure the lists of each user who has held-out items. The lists are on ``device``."""
    users, num_items = held_out.users, held_out.truth.shape[1]
    exposure = {k: torch.zeros(num_items, dtype=torch.int64, device=device) for k in ks}
    depth, blocks, kept = _depth(ks, custom), [], []
    of_all_lists = [metric for metric in custom if metric.function is None]
    for block in user_blocks(users, depth, num_items):
        lists = make_lists(block, depth)
        truth = held_out.truth.take_rows(block).to(device)
        hits = truth.contains(torch.arange(len(block), device=device)[:, None], lists)
        blocks.append(accuracy_at(hits, truth.row_lengths(), ks))
        if held_out.had is not None:
            blocks[-1] |= _repeat_and_new_metrics(
                held_out.had.take_rows(block).to(device), truth, lists, hits, ks
            )
        if custom:
            top = TopLists(block, lists, hits, truth.row_lengths().long(), truth.indices())
            blocks[-1] |= {one: one.per_user(top) for one in custom if one not in of_all_lists}
            kept += [top] if of_all_lists else []
        for k in ks:
            exposure[k] += exposure_of(lists[:, :k], num_items)
    degrees = item_degrees(held_out.had or held_out.excluded).to(device)
    overall = {f"{name}@{k}": v for k in ks for name, v in diversity(exposure[k], degrees).items()}
    overall |= {str(metric): metric.overall(kept) for metric in of_all_lists}
    return Measurements(FULL_RANKING, users, _joined(blocks), held_out.dropped, overall)


def sampled_ranking(
    scorer: Scorer,
    held_out: HeldOut,
    ks: Sequence[int],
    num_negatives: int | None,
    seed: int,
    custom: Sequence[CustomMetric] = (),
) -> Measurements:
    """Rank each held-out item against its own negatives, and average within each user.

    With ``num_negatives=None``, the negatives that the test graph lists for its users are used.
    Other negatives are drawn on the CPU, so that a seed gives the same ones on every device.
    """
    require_per_user(custom, "the sampled protocol")
    users, positives = held_out.truth.indices()
    count = _listed_count(held_out) if num_negatives is None else 0
    if count:
        protocol, unseen = f"1 + {count} listed items", None
    else:
        count = num_negatives or DEFAULT_NEGATIVES
        protocol, unseen = f"1 + {count} sampled items", UnseenItems(_known_pairs(held_out))
    rank = top_k_among if held_out.fallback is None else held_out.fallback.top_k_among
    generator, blocks = generator_for(seed), []
    for cases in torch.arange(len(users)).split(max(_LIST_ENTRIES // count, 1)):
        block, positive = users[cases], positives[cases, None]
        if unseen is None:
            negatives = held_out.listed.take_rows(block).csr.columns.view(-1, count).long()
            negatives = negatives.masked_fill(negatives == positive, PADDING)
        else:
            negatives = unseen.draw_distinct(block, min(count, scorer.size[1]), generator)
        lists = rank(
            scorer, block, torch.cat([positive, negatives], dim=1), _depth(ks, custom)
        ).items
        values = accuracy_at(lists == positive, torch.ones_like(block), ks)
        blocks.append({name: v for name, v in values.items() if name.startswith(_SAMPLED_METRICS)})
        if custom:
            relevant = torch.stack([torch.arange(len(block)), positive[:, 0]])
            top = TopLists(block, lists, lists == positive, torch.ones_like(block), relevant)
            blocks[-1] |= {metric: metric.per_user(top) for metric in custom}

    distinct, slots, num_cases = users.unique(return_inverse=True, return_counts=True)
    per_user = {
        name: values.new_zeros(len(distinct)).index_add_(0, slots, values) / num_cases
        for name, values in _joined(blocks).items()
    }
    return Measurements(protocol, distinct, per_user, held_out.dropped)


def _repeat_and_new_metrics(
    had: SparseMatrix, truth: SparseMatrix, lists: Tensor, hits: Tensor, ks: Sequence[int]
) -> dict[str, Tensor]:
    """Return the same lists' metrics on the repeats alone, and on the new items alone."""
    users, items = truth.indices()
    is_repeat = had.contains(torch.arange(len(lists), device=lists.device)[:, None], lists)
    repeats = users.new_zeros(len(lists)).index_add_(0, users, had.contains(users, items).long())
    parts = (hits & is_repeat, repeats), (hits & ~is_repeat, truth.row_lengths() - repeats)
    return {
        prefix + name: values.where(counts > 0, torch.nan)
        for prefix, (own, counts) in zip(_PARTS, parts, strict=True)
        for name, values in accuracy_at(own, counts.clamp(min=1), ks).items()
        if name.startswith(_METRICS_OF_PARTS)
    }


def _depth(ks: Sequence[int], custom: Sequence[CustomMetric]) -> int:
    return max([*ks, *(metric.k for metric in custom)])


def _listed_count(held_out: HeldOut) -> int:
    """Return how many negatives each user has listed, or 0 if the number differs among users."""
    # It differs for the negatives of PyG's RandomLinkSplit, which are not drawn for each user.
    lengths = held_out.listed.row_lengths()[held_out.users]
    return int(lengths[0]) if lengths[0] > 1 and (lengths == lengths[0]).all() else 0


def _known_pairs(held_out: HeldOut) -> SparseMatrix:
    pairs = torch.cat(
        [(held_out.had or held_out.excluded).indices(), held_out.truth.indices()], dim=1
    )
    return pair_matrix(pairs, held_out.truth.shape)


def _joined(blocks: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {str(name): torch.cat([block[name] for block in blocks]).cpu() for name in blocks[0]}
