"""Layers, encoders, decoders and losses."""

from importlib import import_module
from typing import TYPE_CHECKING

from pyg_rec.nn.adjacency import normalized_adjacency
from pyg_rec.nn.base import Decoder, Encoder
from pyg_rec.nn.decoders.cosine import CosineDecoder
from pyg_rec.nn.decoders.dot import DotDecoder
from pyg_rec.nn.decoders.gmf import GMFDecoder
from pyg_rec.nn.decoders.mlp import MLPDecoder
from pyg_rec.nn.decoders.neumf import NeuMFDecoder
from pyg_rec.nn.encoders.hetero import HeteroEncoder
from pyg_rec.nn.encoders.lightgcn import LightGCN
from pyg_rec.nn.encoders.mean_gnn import MeanGNN
from pyg_rec.nn.encoders.ngcf import NGCF
from pyg_rec.nn.encoders.sequence import SequenceEncoder
from pyg_rec.nn.encoders.shallow import Shallow
from pyg_rec.nn.losses import binary_loss, bpr_loss, l2_loss, softmax_loss, warp_loss
from pyg_rec.nn.model import Model

__all__ = [
    "NGCF",
    "CosineDecoder",
    "Decoder",
    "DotDecoder",
    "Encoder",
    "GMFDecoder",
    "HeteroEncoder",
    "LightGCN",
    "LightGCNConv",
    "MLPDecoder",
    "MeanGNN",
    "Model",
    "NGCFConv",
    "NeuMFDecoder",
    "SequenceEncoder",
    "Shallow",
    "binary_loss",
    "bpr_loss",
    "l2_loss",
    "normalized_adjacency",
    "softmax_loss",
    "warp_loss",
]

if TYPE_CHECKING:
    from pyg_rec.nn.conv.lightgcn_conv import LightGCNConv
    from pyg_rec.nn.conv.ngcf_conv import NGCFConv
else:
    # The layers are subclasses of PyG's, so they load on first use.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("pyg_rec.nn.conv"), name)
        raise AttributeError(f"module 'pyg_rec.nn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
