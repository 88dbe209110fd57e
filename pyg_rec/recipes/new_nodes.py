"""Extend a trained model with rows for the users and items that an update adds."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.nn.base import declared_tables
from pyg_rec.nn.inference import changes_with_features
from pyg_rec.nn.model import Model, without_wrappers
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.histories import HistoryFeatures
from pyg_rec.storage.weights import is_from_a_library, storable, tensor_attributes

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Size = tuple[int, int]


def grown_model(model: Model, before: HeteroData, after: HeteroData) -> Model:
    """Return a copy for the graph ``after``, with new nodes' vectors predicted from their edges.

    It is on the CPU, where a table that is too short raises an error that can be caught.
    """
    model, size = copy.deepcopy(model).cpu(), graph_size(before)
    _score_last_pair(model, before)  # Raises if the model was loaded without its own code.
    old, new = seen_matrix(before), seen_matrix(after)
    starts = _Start(old, new), _Start(old.t(), new.t())
    grown: dict[Tensor, nn.Parameter] = {}  # A table that two modules share stays shared.
    for module, name, side in list(_node_tables(model, size)):
        table = getattr(module, name)
        if table not in grown:
            grown[table] = nn.Parameter(starts[side].extend(table.detach()), table.requires_grad)
        setattr(module, name, grown[table])
        if isinstance(module, nn.Embedding):
            module.num_embeddings = len(grown[table])
    declared = declared_tables(model)
    for module in model.modules():  # Tables of other nodes, such as tags, may have grown too.
        for name, table in list(module.named_parameters(recurse=False)):
            if declared.get(table) in set(after.node_types) - {USER, ITEM}:
                rows = _with_mean_rows(table.detach(), after[declared[table]].num_nodes)
                setattr(
                    module, name, grown.setdefault(table, nn.Parameter(rows, table.requires_grad))
                )
                if isinstance(module, nn.Embedding):
                    module.num_embeddings = len(rows)
    if (others := _grown_types(before, after)) or graph_size(after) != size:
        _check_runs(model, after, list(others.values()))
    return model


@torch.no_grad()
def carry_weights(
    model: Model, as_built: Model, before: HeteroData, fresh: Model, after: HeteroData
) -> None:
    """Copy the learned and the random tensors of ``model`` into ``fresh``, built for ``after``.

    ``as_built`` is a second, untrained build for ``before``. A tensor that is equal in it and in
    ``model``, such as an adjacency or features, comes from the graph, so ``fresh`` keeps its own.
    """
    old, new = seen_matrix(before), seen_matrix(after)
    starts, declared = (_Start(old, new), _Start(old.t(), new.t())), declared_tables(fresh.cpu())
    learned, unlearned = _tensors_of(model), _tensors_of(as_built)
    others = _grown_types(before, after)
    for name, weight in _tensors_of(fresh).items():
        table = learned[name].detach().cpu() if name in learned else None
        if weight.requires_grad:
            if table is not None and table.shape[:1] != weight.shape[:1]:
                table = _extended(name, table, len(weight), starts, declared.get(weight))
                if (len(table), len(weight)) in others:
                    table = _with_mean_rows(table, len(weight))
            if table is None or table.shape != weight.shape:
                raise ValueError(
                    f"the parameter {name} has the shape {list(weight.shape)} when the model is "
                    "built for the updated graph, so update cannot copy its trained values; give "
                    "it one row for each node of one type, such as users, items or a column's "
                    "tags, or call fit on all the data"
                )
        elif table is None or (name in unlearned and are_equal(table, unlearned[name])):
            continue
        elif table.shape != weight.shape:
            table = _with_new_rows(table, weight.cpu(), old.shape, new.shape)
        weight.data = table.to(weight, copy=True)  # The memory that it has may be the graph's.


def warn_of_missing_features(model: Model, before: HeteroData, after: HeteroData) -> None:
    """Warn if the model reads the features ``x``, in which new nodes were given only zeros."""
    for side, old in zip((USER, ITEM), graph_size(before), strict=True):
        x = after[side].get("x")
        if not (isinstance(x, Tensor) and x.layout == torch.strided and len(x) > old):
            continue
        has_features = x.reshape(len(x), -1).ne(0).any(1)
        missing = old + (~has_features[old:]).nonzero()[:, 0]
        if not (len(missing) and has_features.any()):
            continue
        filled = x.index_put((missing,), x[has_features.nonzero()[0, 0]])
        keeps_a_copy = any(are_equal(x, kept) for kept in _tensors_of(model).values())
        if keeps_a_copy or changes_with_features(model, after, side, filled):
            warnings.warn(
                f"the model reads graph[{side!r}].x, but {len(missing):,} of the new {side}s have "
                "only zeros there, so their scores ignore their features. update does not compute "
                f"x from a table's columns; give the new {side}s' features in "
                f"new_rows[{side!r}].x, or call fit on a graph that has them",
                stacklevel=5,
            )


def _grown_types(before: HeteroData, after: HeteroData) -> dict[Size, str]:
    """Return the other node types that have new nodes, such as tags, by their old and new sizes."""
    names = (name for name in before.node_types if name not in (USER, ITEM))
    sizes = {(before[name].num_nodes, after[name].num_nodes): name for name in names}
    return {size: name for size, name in sizes.items() if size[0] != size[1]}


def are_equal(one: Tensor, other: Tensor) -> bool:
    one = one.cpu()
    return one.shape == other.shape and bool(one.isclose(other.to(one), equal_nan=True).all())


def _tensors_of(model: Model) -> dict[str, Tensor]:
    """Return its dense parameters, buffers and attributes, named as if nothing were compiled."""
    model = without_wrappers(model)
    return storable(model.state_dict(keep_vars=True)) | tensor_attributes(model)


def _with_new_rows(table: Tensor, built: Tensor, old: Size, new: Size) -> Tensor:
    """Return an untrained table's old rows, and the new nodes' rows as they were built."""
    if not (table.dim() and built.dim() and table.shape[1:] == built.shape[1:]):
        return built
    if (len(table), len(built)) == (sum(old), sum(new)):
        users, items = table.split(list(old))
        return torch.cat([users, built[old[0] : new[0]], items, built[new[0] + old[1] :]])
    is_by_node = (len(table), len(built)) in zip(old, new, strict=True)
    return torch.cat([table, built[len(table) :]]) if is_by_node else built


def _extended(
    name: str, table: Tensor, rows: int, starts: tuple[_Start, _Start], owner: str | None
) -> Tensor:
    users, items = starts
    if owner not in (None, USER, ITEM):
        return _with_mean_rows(table, rows)
    if (len(table), rows) == (users.before + items.before, users.after + items.after):
        # One table, with the items after the users.
        return torch.cat([users.extend(table[: users.before]), items.extend(table[users.before :])])
    sides = [at for at, one in enumerate(starts) if (one.before, one.after) == (len(table), rows)]
    if len(sides) == 2:
        sides = [(USER, ITEM).index(owner) if owner in (USER, ITEM) else _side_by_name(name)]
    return starts[sides[0]].extend(table) if sides else table


def _with_mean_rows(table: Tensor, rows: int) -> Tensor:
    mean = table.mean(0, keepdim=True).nan_to_num()
    return torch.cat([table, mean.expand(max(rows - len(table), 0), *table.shape[1:])])


class _Start:
    """Starting vectors for the rows of ``new`` that ``old`` lacks, or had no interaction for."""

    def __init__(self, old: SparseMatrix, new: SparseMatrix) -> None:
        trained = torch.zeros(new.shape[0], dtype=torch.bool)
        trained[: old.shape[0]] = old.row_lengths() > 0
        wanted = (new.row_lengths() > 0) | (torch.arange(new.shape[0]) >= old.shape[0])
        self._trained, self._fresh = trained.nonzero()[:, 0], (wanted & ~trained).nonzero()[:, 0]
        self._histories = HistoryFeatures(new.take_rows(self._trained))
        self._features = self._histories.features(new.take_rows(self._fresh))
        self.before, self.after = old.shape[0], new.shape[0]

    def extend(self, table: Tensor) -> Tensor:
        rows = table.reshape(len(table), -1)
        grown = torch.cat([rows, rows.new_zeros(self.after - len(rows), rows.size(1))])
        if len(self._fresh):
            predict = self._histories.regress(rows[self._trained])
            grown[self._fresh] = predict(self._features).to(rows)
        return grown.view(self.after, *table.shape[1:])


def _node_tables(model: Model, size: tuple[int, int]) -> Iterator[tuple[nn.Module, str, int]]:
    """(module, parameter name, 0 for users or 1 for items) of each table with a row a node."""
    declared = declared_tables(model)
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if parameter in declared:
                sides = [side for side in (0, 1) if declared[parameter] == (USER, ITEM)[side]]
                if sides and parameter.shape[:1] != (size[sides[0]],):
                    raise ValueError(
                        f"node_tables() gives {path}.{name} a row for each of the {size[sides[0]]} "
                        f"{declared[parameter]}s, but its shape is {list(parameter.shape)}"
                    )
            elif _may_hold_tables(module):
                sides = [side for side in (0, 1) if parameter.shape[:1] == (size[side],)]
                if len(sides) == 2:
                    sides = [_side_by_name(f"{path}.{name}")]
            else:
                continue
            yield from ((module, name, side) for side in sides)


def _may_hold_tables(module: nn.Module) -> bool:
    """The weight of a library's layer may have as many rows as there are users by chance."""
    return isinstance(module, nn.Embedding) or not is_from_a_library(type(module))


def _side_by_name(path: str) -> int:
    named = [side for side, word in enumerate((USER, ITEM)) if word in path.lower()]
    if len(named) != 1:
        raise ValueError(
            f"there are as many users as items, so update cannot tell whose rows {path!r} holds; "
            "put 'user' or 'item' in that parameter's name, or list it in the encoder's "
            "node_tables()"
        )
    return named[0]


def _score_last_pair(model: Model, graph: HeteroData) -> None:
    with torch.no_grad():
        model.eval()(graph, graph[EDGE].edge_index.new_tensor(graph_size(graph))[:, None] - 1)


def _check_runs(model: Model, graph: HeteroData, other_types: list[str]) -> None:
    try:
        _score_last_pair(model, graph)
    except (IndexError, RuntimeError, ValueError) as error:
        advice = (
            "keep the users' and items' embeddings in a pyg_rec.nn.Shallow, or in one nn.Embedding "
            "for users and one for items"
        )
        if other_types:
            advice += (
                f". There are also new nodes of the type {' and '.join(map(repr, other_types))}: "
                "if a parameter has a row for each, derive the encoder from pyg_rec.nn.Encoder, "
                "and name the parameter and that type in its node_tables()"
            )
        raise ValueError(
            f"update could not make room in the model for new nodes ({error}); {advice}. Or fit "
            "a function that builds the model from the graph, which update can call again"
        ) from error
