"""PyG's types for the annotations of public callables, without importing PyG.

A name that is imported only under ``TYPE_CHECKING`` makes ``typing.get_type_hints`` and PyG's
``Inspector`` raise ``NameError``. These names import PyG when such a tool evaluates them. They are
for annotations only: to construct or test a graph, import the class itself.
"""

from typing import TYPE_CHECKING, ForwardRef

__all__ = ["EdgeType", "HeteroData"]

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType
else:
    EdgeType = ForwardRef("__import__('torch_geometric').typing.EdgeType")
    HeteroData = ForwardRef("__import__('torch_geometric').data.HeteroData")
