"""A trained model, with rows for the users and items that have arrived since."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.nn.base import declared_tables
from pyg_rec.nn.model import Model
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.histories import HistoryFeatures

_LIBRARIES = ("torch", "torch_geometric", "pyg_rec")


def grown_model(model: Model, before: HeteroData, after: HeteroData) -> Model:
    """Return a copy for the graph ``after``, with new nodes' vectors predicted from their edges.

    It is on the CPU, where a table that is too short raises an error that can be caught.
    """
    model, size = copy.deepcopy(model).cpu(), graph_size(before)
    _score_last_pair(model, before)  # One that was loaded without its own code says so here.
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
    if graph_size(after) != size:
        _check_runs(model, after)
    return model


@torch.no_grad()
def carry_weights(model: Model, before: HeteroData, fresh: Model, after: HeteroData) -> None:
    """Give ``fresh``, which was built for ``after``, what ``model`` has learned.

    What the user's own modules keep in buffers, such as an adjacency, stays as it was built.
    """
    fresh.cpu()
    old, new = seen_matrix(before), seen_matrix(after)
    starts, learned = (_Start(old, new), _Start(old.t(), new.t())), model.state_dict()
    declared = declared_tables(fresh)
    for path, module in fresh.named_modules():
        buffers = () if _may_hold_tables(module) else module.named_buffers(path, recurse=False)
        for name, weight in (*module.named_parameters(path, recurse=False), *buffers):
            table = learned.get(name, weight).cpu()
            if table.shape != weight.shape:
                table = _extended(name, table, len(weight), starts, declared.get(weight))
            if table.shape == weight.shape:
                weight.copy_(table)
            elif weight.requires_grad:
                raise ValueError(
                    f"{name} had the shape {list(table.shape)}, and is built as "
                    f"{list(weight.shape)} for the new rows, so update cannot carry it over; give "
                    "it a row for each user or item, or fit afresh"
                )


def _extended(
    name: str, table: Tensor, rows: int, starts: tuple["_Start", "_Start"], owner: str | None
) -> Tensor:
    users, items = starts
    if (len(table), rows) == (users.before + items.before, users.after + items.after):
        # One table, with the items after the users.
        return torch.cat([users.extend(table[: users.before]), items.extend(table[users.before :])])
    sides = [at for at, one in enumerate(starts) if (one.before, one.after) == (len(table), rows)]
    if len(sides) == 2:
        sides = [(USER, ITEM).index(owner) if owner in (USER, ITEM) else _side_by_name(name)]
    return starts[sides[0]].extend(table) if sides else table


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
    is_layer = type(module).__module__.partition(".")[0] in _LIBRARIES
    return isinstance(module, nn.Embedding) or not is_layer


def _side_by_name(path: str) -> int:
    named = [side for side, word in enumerate((USER, ITEM)) if word in path.lower()]
    if len(named) != 1:
        raise ValueError(
            f"there are as many users as items, so update cannot tell whose rows {path!r} holds; "
            "put 'user' or 'item' in its name, or name it in the encoder's node_tables()"
        )
    return named[0]


def _score_last_pair(model: Model, graph: HeteroData) -> None:
    with torch.no_grad():
        model.eval()(graph, graph[EDGE].edge_index.new_tensor(graph_size(graph))[:, None] - 1)


def _check_runs(model: Model, graph: HeteroData) -> None:
    try:
        _score_last_pair(model, graph)
    except (IndexError, RuntimeError, ValueError) as error:
        raise ValueError(
            f"update could not make room in the model for new users and items ({error}); keep "
            "their vectors in a pyg_rec.nn.Shallow, or in one nn.Embedding for each, or fit afresh"
        ) from error
