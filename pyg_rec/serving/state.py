"""A fitted model's recipe, graph and module, in memory and in a model file.

docs/model-files.md gives the layout. Files written today must open in every later release, so add
to it, and never rename.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec._random import seeded
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import EDGE, ITEM, USER, Task
from pyg_rec.data.ids import IdMap
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.data.reading.options import check_options
from pyg_rec.nn.explaining import Messages
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import module_record, restore_module
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.modes import full_precision
from pyg_rec.recipes.base import Fitted
from pyg_rec.recipes.custom import is_factory
from pyg_rec.recipes.records import recipe_record, restore_recipe
from pyg_rec.scoring.base import BaseScorer, Explainer, restore_scorer, scorer_record
from pyg_rec.serving.graph_record import (
    graph_record,
    restore_attributes,
    restore_graph,
    restore_interactions,
    restore_log,
    restore_task,
)
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.file import read_file, reading, write_file
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import plain_rows

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

KIND = "model"


class ModelState:
    """The caller must not change ``graph`` later. ``seen`` is its matrix, if already built."""

    def __init__(self, fitted: Fitted, graph: HeteroData, seen: SparseMatrix | None = None) -> None:
        self.recipe, self.module, self.history = fitted.recipe, fitted.model, fitted.history
        self.graph, self.seen = copy.copy(graph), seen_matrix(graph) if seen is None else seen
        self.users, self.items = IdMap.of(graph, USER), IdMap.of(graph, ITEM)
        self.is_weighted, self.collaborative = (
            "edge_weight" in graph[EDGE],
            self.recipe.collaborative,
        )
        self.task = Task.of(graph)
        self.read_options: Tree | None = getattr(graph, "read_options", None)

    @derived
    def log(self) -> Log:
        return Log.of(self.graph)

    @derived
    def attributes(self) -> dict[str, Attributes]:
        """The tables of the users and of the items, by node type, where there are any."""
        tables = {side: Attributes.of(self.graph, side) for side in (USER, ITEM)}
        return {side: table for side, table in tables.items() if table is not None}

    def explainer(self, z_item: Tensor) -> Explainer | None:
        return None if self.module is None else Messages.of(self.module, z_item, self.graph)

    def save(self, scorer: BaseScorer, path: StrPath) -> None:
        content = {
            "recipe": recipe_record(self.recipe),
            "graph": graph_record(self.graph),
            "scorer": scorer_record(scorer),
            "module": None if self.module is None else module_record(self.module, self.graph),
            "history": plain_rows(self.history),
        }
        # Outside the graph's record, whose checksum identifies a checkpoint.
        if self.read_options is not None:
            content["reading"] = self.read_options
        # An older release would ignore events and tables and serve wrong lists, so it must refuse.
        write_file(path, KIND, content, version=2 if self.task.kinds or self.attributes else 1)


class StoredState(ModelState):
    """Lists need neither the graph nor the module, so each is built and checked on first use."""

    def __init__(
        self, content: Tree, path: StrPath, device: torch.device, supplied: Mapping[str, Any]
    ) -> None:
        self._records = {key: content[key] for key in ("graph", "module")}
        self._path, self._device = path, device
        self.history = plain_rows(content["history"])
        self.read_options = (
            restore_read_options(content["reading"]) if "reading" in content else None
        )
        self.stored_recipe = restore_recipe(content["recipe"], supplied)
        self.collaborative = self.stored_recipe.collaborative
        self.users, self.items, seen, self.is_weighted = restore_interactions(content["graph"])
        self.task = restore_task(content["graph"], (len(self.users), len(self.items)))
        sizes = {USER: len(self.users), ITEM: len(self.items)}
        tables = {side: restore_attributes(content["graph"], side, n) for side, n in sizes.items()}
        self.attributes = {side: table for side, table in tables.items() if table is not None}
        self.seen = seen_matrix(self.graph) if seen is None else seen

    @derived
    def graph(self) -> HeteroData:
        with _reading(self._path):
            graph = restore_graph(self._records["graph"])
        if self.read_options is not None:
            graph.read_options = self.read_options
        del self._records["graph"]
        return graph

    @derived
    def log(self) -> Log:
        if (record := self._records.get("graph")) is None:
            return Log.of(self.graph)
        with _reading(self._path):
            return restore_log(record, self.task, self.seen.shape)

    @property
    def module(self) -> Model | None:  # type: ignore[override]
        if "_module" not in vars(self):
            with seeded(0):  # First, since a thread that holds its lock may ask for a module too.
                return self._module
        return self._module

    @derived
    def _module(self) -> Model | None:
        if self._records["module"] is None:
            return None
        graph = self.graph
        try:  # A file holds no code, but a registered recipe has it.
            if (built := self.stored_recipe.rebuild(graph)) is not None:
                return self.restore_into(built)
        except Exception as error:  # The user's recipe may need files that a server lacks.
            warnings.warn(
                f"{self.stored_recipe.name} could not rebuild its model, so it serves from what "
                f"the file holds: {error!r}",
                stacklevel=1,
            )
        return self.restore_into(None)

    @derived
    def recipe(self) -> Any:
        settings = self.stored_recipe
        return settings.with_model(self.module) if settings.holds_model else settings

    def restore_into(self, model: Model | None) -> Model:
        """Give ``model`` the file's weights. With ``None``, build as much as the file describes."""
        if self._records["module"] is None:
            raise ValueError(f"module= was given, but {self.stored_recipe.name} has no module")
        graph = self.graph
        with _reading(self._path):
            model = restore_module(self._records["module"], graph, model and model.cpu())
        del self._records["module"]
        # Outside `_reading`, so that a full GPU is not blamed on the file.
        return model.to(self._device)


def read_model(
    path: StrPath,
    device: torch.device,
    module: Any,
    supplied: Mapping[str, Any],
) -> tuple[BaseScorer, StoredState]:
    """Read a model file, and return its scorer on the CPU, and the rest of its state."""
    content = read_file(path, KIND).content
    with _reading(path):
        state = StoredState(content, path, device, supplied)
    if module is not None:
        with torch.inference_mode(False):
            if is_factory(module):
                state.stored_recipe = state.stored_recipe.with_factory(module)
                module = state.stored_recipe.rebuild(state.graph)
            vars(state)["_module"] = state.restore_into(module)
    with _reading(path):
        return restore_scorer(content["scorer"], state), state


def restore_read_options(record: Tree) -> Tree:
    check_options(record)
    return record


@contextmanager
def _reading(path: StrPath) -> Iterator[None]:
    with reading(path, KIND), torch.inference_mode(False), full_precision():
        yield
