"""What the benchmarks share: flags, data, timing and output."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

from pyg_rec.datasets import SyntheticCommunities


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"), help="for the results")
    return parser


def tiny_graph() -> HeteroData:
    """Stands in for real data in quick mode, which checks that a script runs and nothing more."""
    return SyntheticCommunities(num_users=100, num_items=150, num_communities=3)[0]


def interleaved(contenders: Mapping[str, Callable[[], object]], rounds: int) -> pd.DataFrame:
    """Seconds for a call of each, a row a round. Taking turns lets noise fall on all alike."""
    rows = []
    for _ in range(rounds):
        row = {}
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            row[name] = time.perf_counter() - start
        rows.append(row)
    return pd.DataFrame(rows)


def report(out: Path, name: str, table: pd.DataFrame, figure: Figure | None = None) -> None:
    """Print ``table``, and write it to ``name``.csv and the figure to ``name``.png."""
    out.mkdir(parents=True, exist_ok=True)
    print(f"\n{name}\n{table.to_string(float_format='{:.4f}'.format)}", flush=True)
    table.to_csv(out / f"{name}.csv")
    if figure is not None:
        figure.savefig(out / f"{name}.png", dpi=130)
