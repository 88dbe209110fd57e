"""One checkpoint for a process group. It is the file that one process would write."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.tree import Tree
from pyg_rec.training.checkpoint import Checkpoint
from pyg_rec.training.distributed.collectives import own_columns
from pyg_rec.training.distributed.columns import Columns
from pyg_rec.training.distributed.process_group import Group, reporting_lost_ranks


class DistributedCheckpoint(Checkpoint):
    """Only rank 0 touches the file, so machines need not share a disk."""

    columns: Columns | None = None  # How the current stage's tables are divided, if they are.

    def __init__(self, path: StrPath, identity: Tree, group: Group) -> None:
        self.path, self._position, self._group = path, -1, group
        group.run_on_main(partial(super().__init__, path, identity), "opening a checkpoint")

    def share_start(self, model: nn.Module, key: str = "start") -> None:
        """The other ranks get rank 0's weights when training starts."""
        self._group.run_on_main(partial(super().share_start, model, key), "opening a checkpoint")

    def _take_record(self) -> Tree | None:
        group = self._group
        record = super()._take_record() if group.is_main else None
        outline = group.all_gather(self._map(record, lambda tensor, _: tensor.to("meta")))[0]

        def receive(tensor: Tensor, is_divided: bool) -> Tensor:
            whole = tensor if group.is_main else torch.empty_like(tensor, device="cpu")
            group.broadcast_(0, whole)
            return own_columns(whole, group) if is_divided else whole

        with reporting_lost_ranks():
            return self._map(record if group.is_main else outline, receive)

    def _write_record(self, record: Tree) -> None:
        def collect(tensor: Tensor, is_divided: bool) -> Tensor | None:
            whole = self.columns.joined(tensor) if self.columns and is_divided else tensor
            return whole.cpu() if self._group.is_main else None

        write = partial(super()._write_record, self._map(record, collect))
        self._group.run_on_main(write, "saving a checkpoint")

    def _map(self, tree: Any, change: Callable[[Tensor, bool], Any], of_table: bool = False) -> Any:
        """``change(tensor, is_divided)`` for each tensor, which lies under its weight's name."""
        if isinstance(tree, Tensor):
            return change(tree, of_table and tree.dim() == 2)
        if not isinstance(tree, Mapping):
            return tree
        tables = self.columns.names if self.columns else ()
        return {key: self._map(tree[key], change, of_table or key in tables) for key in tree}
