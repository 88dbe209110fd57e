"""Run every command of docs/shop.md as written, and check what the page says of its output."""

import io
import json
import re
import runpy
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd

from pyg_rec.cli.serve import TOKEN_VARIABLE
from tests.cli.shell import run
from tests.test_docs import ROOT, shell_lines


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@contextmanager
def serving(arguments):
    """Yield a client of the page's server. Only the port differs: a later flag takes a free one."""
    log = Path("server.log")
    with log.open("w") as file:
        command = [sys.executable, "-m", "pyg_rec", *arguments, "--port", "0"]
        process = subprocess.Popen(command, stderr=file)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+", log.read_text())

    try:
        with httpx.Client(base_url=wait_for(address)[0], timeout=60, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def test_the_shop_page_runs_as_written(tmp_path, monkeypatch, capsys):
    lines = [shlex.split(line) for line in shell_lines(ROOT / "docs" / "shop.md")]

    def next_line(*start):
        assert lines[0][: len(start)] == list(start)
        return lines.pop(0)[1:]

    def output(*words):
        status, printed, errors = run(capsys, *words)
        assert status == 0, errors
        assert "warning" not in errors
        return printed

    def step(command):
        return output(*next_line("pyg-rec", command))

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    runpy.run_path(str(ROOT / next_line("python")[0]), run_name="__main__")
    monkeypatch.chdir(*next_line("cd"))
    events, products = pd.read_csv("events.csv"), pd.read_csv("products.csv", index_col="sku")

    unsold = len(products) - events.sku[events.event == "purchase"].nunique()
    assert re.search(rf"^cold-start items +{unsold}$", step("info"), re.MULTILINE)
    assert re.search(r"popularity.*recall@10.*ndcg@10", step("fit"), re.DOTALL)

    comparison = step("compare")
    for rival in ("current.csv", "popularity"):
        interval = re.search(rf"shop\.rec beats {rival} by .*interval (\S+) to", comparison)
        assert interval, comparison
        assert float(interval[1]) > 0.05

    step("recommend")
    lists = pd.read_csv("lists.csv")
    assert lists.user.value_counts().to_dict() == dict.fromkeys(events.customer, 5)
    assert lists.item.isin(pd.read_csv("in-stock.csv").sku).all()
    assert lists.title.tolist() == products.title[lists.item].tolist()
    assert lists.groupby(["user", "brand"]).size().max() == 2

    step("update")
    arrivals = pd.read_csv("new-products.csv", index_col="sku")
    listed = pd.read_csv(io.StringIO(step("recommend")))
    assert len(listed) == 3
    assert listed.item.isin(arrivals.index).all()
    assert not listed.fallback.any()
    purchases = events.query("customer == 'c17' and event == 'purchase'").sku
    favourites = products.category[purchases].value_counts().index[:2]
    assert arrivals.category[listed.item[0]] in favourites

    port = lines[0][-1]
    with serving(next_line("pyg-rec", "serve")) as client:

        def reply(address, flag, body):
            host, _, route = address.partition("/")
            assert (host, flag) == (f"localhost:{port}", "-d")
            as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
            response = client.post(route, content=body, headers=as_curl).raise_for_status()
            return pd.DataFrame(response.json()["results"])

        def check_reply_equals_command(request):
            body = json.loads(request[-1])
            flags = "--user", *body["users"], "-k", body["k"], "--columns", *body["columns"]
            printed = pd.read_csv(io.StringIO(output("recommend", "shop.rec", *flags)))
            assert not printed.fallback.any()
            pd.testing.assert_frame_equal(reply(*request), printed, atol=1e-4)

        check_reply_equals_command(next_line("curl"))
        for_newcomer = lines[-1][1:]
        assert reply(*for_newcomer).fallback.all()
        step("update")
        wait_for(lambda: not reply(*for_newcomer).fallback.any())
        check_reply_equals_command(next_line("curl"))
    assert not lines
