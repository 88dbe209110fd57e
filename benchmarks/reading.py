"""Time and peak memory of ``read_interactions`` beside ``pandas.read_csv``.

Run ``python -m benchmarks.reading`` on Linux. Each reader gets a fresh process, and is measured
after its imports. Apart from pandas with no arguments, the others read the same three columns, with
ids as text; Polars and DuckDB take part if they are installed. They stop at a table, where
``read_interactions`` goes on to number the ids, merge repeats and build the edges in both
directions.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import arguments, report

OURS = "read_interactions"
PEERS = filter(find_spec, ("pyarrow", "polars", "duckdb"))
READERS = ("pandas, no arguments", "pandas, ids as text", *PEERS, OURS)


def write_log(path: Path, rows: int, prefix: str = "") -> None:
    """Rows in order of time, with 20 for each user and 100 for each item on average."""
    rng = np.random.default_rng(0)
    users, items = rows // 20, rows // 100
    log = {
        "user_id": pa.array([f"{prefix}u{i}" for i in range(users)]).take(
            rng.integers(users, size=rows)
        ),
        "item_id": pa.array([f"{prefix}i{i}" for i in range(items)]).take(
            (items * rng.random(rows) ** 2).astype(int)
        ),
        "rating": rng.integers(1, 6, rows),
        "timestamp": 1_600_000_000 + rng.integers(10, size=rows).cumsum(),
    }
    pyarrow.csv.write_csv(pa.table(log), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reader_named(name: str) -> Callable[[str], object]:
    columns = ["user_id", "item_id", "timestamp"]
    if name == OURS:
        from pyg_rec.data import read_interactions

        return partial(read_interactions, time="timestamp", verbose=False)
    if name == "polars":
        import polars as pl

        return lambda path: pl.read_csv(path, columns=columns, infer_schema=False).to_arrow()
    if name == "duckdb":
        import duckdb

        return lambda path: (
            duckdb.read_csv(path, all_varchar=True).select(*columns).to_arrow_table()
        )
    if name == "pyarrow":
        types = dict.fromkeys(columns, pa.string())
        options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=columns)
        return partial(pyarrow.csv.read_csv, convert_options=options)
    if name == "pandas, ids as text":
        types = {"user_id": "str", "item_id": "str", "timestamp": "int64"}
        return partial(pd.read_csv, usecols=columns, dtype=types, na_filter=False)
    return pd.read_csv


def measure(reader: str, path: str) -> dict[str, float]:
    read = reader_named(reader)
    before, start = resident_mib("VmRSS"), time.perf_counter()
    result = read(path)
    seconds = time.perf_counter() - start
    del result
    return {"seconds": seconds, "mib": resident_mib("VmHWM") - before}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--long-ids", action="store_true", help="ids past 8 bytes hash slower")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
        return
    rows, repeats = (100_000, 1) if args.quick else (args.rows, args.repeats)

    runs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        write_log(path, rows, "shop-2024-" * args.long_ids)
        print(f"{rows:,} rows, {path.stat().st_size / 2**20:.0f} MiB; the median of {repeats}\n")
        for reader in READERS * repeats:
            command = [sys.executable, "-m", "benchmarks.reading", "--measure", reader, str(path)]
            runs.append({"reader": reader, **json.loads(subprocess.check_output(command))})
    medians = pd.DataFrame(runs).groupby("reader", sort=False).median()
    ratios = (medians.loc[OURS] / medians).add_prefix("our ratio of ")
    report(args.out, "reading", pd.concat([medians, ratios], axis=1))


if __name__ == "__main__":
    main()
