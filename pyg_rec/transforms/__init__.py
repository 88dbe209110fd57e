"""Splits and filters of the interaction graph, as PyG transforms."""

from pyg_rec.transforms.cold_start_split import ColdStartSplit
from pyg_rec.transforms.kcore import KCore
from pyg_rec.transforms.leave_one_out_split import LeaveOneOutSplit
from pyg_rec.transforms.random_split import RandomSplit
from pyg_rec.transforms.time_split import TimeSplit

__all__ = ["ColdStartSplit", "KCore", "LeaveOneOutSplit", "RandomSplit", "TimeSplit"]
