"""``pyg-rec serve`` with a two-stage model: what HTTP adds to a request, and a minute under load.

The server is a process of its own on loopback, with one torch thread. Each client keeps one
connection, and asks for one user's top 10 as soon as it has its last reply. The clients are threads
of this process, so they share the machine with the server.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import cycle
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch

import pyg_rec
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.cli.serve import TOKEN_VARIABLE
from pyg_rec.datasets import MovieLens

K = 10
CLIENTS = 32
TOKEN = "benchmark"


@contextmanager
def running_server(file: Path) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "pyg_rec", "serve", str(file), "--port", "0"]
    environment, log = os.environ | {"OMP_NUM_THREADS": "1"}, file.with_suffix(".log")
    with log.open("w") as errors:
        process = subprocess.Popen(
            command, env=environment | {TOKEN_VARIABLE: TOKEN}, stderr=errors
        )
    try:
        while not (found := re.search(r"127\.0\.0\.1:(\d+) ", log.read_text())):
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.1)
        yield psutil.Process(process.pid), int(found[1])
    finally:
        process.terminate()
        process.wait()


def connect(port: int) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", port, timeout=30))


def ask(connection: HTTPConnection, path: str, body: object = None) -> dict[str, Any]:
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    connection.request(method, path, content, {"Authorization": f"Bearer {TOKEN}"})
    reply = connection.getresponse()
    answer = json.loads(reply.read())
    if reply.status != 200:
        raise HTTPException(reply.status, answer)
    return answer


def one_request(model: pyg_rec.Recommender, port: int, users: list[Any]) -> dict[str, float]:
    here, there = cycle(users), cycle(users)
    with connect(port) as connection:
        calls = {
            "in process": lambda: model.recommend([next(here)], K),
            "over HTTP": lambda: ask(connection, "/recommend", {"users": [next(there)], "k": K}),
        }
        times = interleaved(calls, len(users)) * 1e3
    times["added by HTTP"] = times["over HTTP"] - times["in process"]
    return times.median().add_prefix("median ms, ").to_dict()


def client(port: int, lists: dict[Any, list[Any]], seed: int, stop: Event) -> list[float]:
    """Return each request's seconds, or NaN if it failed or its list is not the model's."""
    users, seconds = list(lists), []
    turns = cycle(np.random.default_rng(seed).permutation(len(users)))
    with connect(port) as connection:
        while not stop.is_set():
            user, start = users[next(turns)], time.perf_counter()
            try:
                rows = ask(connection, "/recommend", {"users": [user], "k": K})["results"]
                is_right = [row["item"] for row in rows] == lists[user]
            except (OSError, HTTPException, ValueError):
                connection.close()
                is_right = False
            seconds.append(time.perf_counter() - start if is_right else np.nan)
    return seconds


def under_load(
    lists: dict[Any, list[Any]],
    file: Path,
    server: psutil.Process,
    port: int,
    seconds: float,
    replacements: int,
) -> dict[str, float]:
    stop, memory, loads = Event(), [], set()
    due = np.linspace(0, seconds, replacements + 2)[1:-1].tolist()
    with ThreadPoolExecutor(CLIENTS) as pool, connect(port) as connection:
        cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
        clients = [pool.submit(client, port, lists, seed, stop) for seed in range(CLIENTS)]
        try:
            while (now := time.perf_counter() - start) < seconds:
                if due and now >= due[0]:
                    Path(shutil.copy(file, file.with_suffix(".new"))).replace(file)
                    due.pop(0)
                memory.append(server.memory_info().rss / 2**20)
                loads.add(ask(connection, "/health")["model"]["loaded_at"])
                time.sleep(0.1)
        finally:
            stop.set()
    elapsed, cpu = time.perf_counter() - start, sum(server.cpu_times()[:2]) - cpu
    times = pd.Series(np.concatenate([each.result() for each in clients])) * 1e3
    quarters = np.array_split(memory, min(len(memory), 4))
    return {
        "requests": len(times),
        "errors": times.isna().sum(),
        "reloads": len(loads) - 1,
        "requests a second": times.count() / elapsed,
        "server's CPU ms a request": cpu / len(times) * 1e3,
        "median ms": times.median(),
        "99th percentile, ms": times.quantile(0.99),
        "slowest, ms": times.max(),
        **{f"most MiB in quarter {n}": part.max() for n, part in enumerate(quarters, start=1)},
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", type=Path, help="a file, in place of a fit to MovieLens-100K")
    parser.add_argument("--seconds", type=float, default=60, help="of load")
    parser.add_argument("--replacements", type=int, default=1, help="of the file, evenly spaced")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.rec")
        if args.model:
            shutil.copy(args.model, file)
        else:
            graph = tiny_graph() if args.quick else MovieLens("100k")[0]
            brief = {"epochs": 2} if args.quick else {}
            pyg_rec.fit(graph, "two-stage", progress=False, on_interrupt="raise", **brief).save(
                file
            )
        torch.set_num_threads(1)
        model = pyg_rec.load(file)
        users = np.random.default_rng(0).choice(model.user_ids, 20 if args.quick else 1000).tolist()
        lists = {user: model.recommend([user], K)["item"].tolist() for user in users}
        with running_server(file) as (server, port):
            alone = one_request(model, port, users)
            seconds = 3 if args.quick else args.seconds
            loaded = under_load(lists, file, server, port, seconds, args.replacements)
    report(args.out, "server-one-request", pd.DataFrame({"one client": alone}))
    report(args.out, "server-load", pd.DataFrame({f"{CLIENTS} clients": loaded}))


if __name__ == "__main__":
    main()
