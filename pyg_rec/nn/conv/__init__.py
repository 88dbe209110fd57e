"""``MessagePassing`` layers for bipartite graphs."""

from pyg_rec.nn.conv.lightgcn_conv import LightGCNConv
from pyg_rec.nn.conv.ngcf_conv import NGCFConv

__all__ = ["LightGCNConv", "NGCFConv"]
