"""One real server, in a process of its own on loopback, answers all of these tests."""

import asyncio
import inspect
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import httpx
import pandas as pd
import pytest

import pyg_rec
from pyg_rec.cli import http_app
from pyg_rec.cli.http_app import build_app
from pyg_rec.cli.http_json import CALLS
from pyg_rec.cli.reloading import WatchedModel
from pyg_rec.cli.serve import TOKEN_VARIABLE, warn_if_exposed
from tests.cli.shell import run
from tests.helpers import random_mask

TOKEN, MAX_ROWS, MAX_BYTES = "a-token", 2000, 50_000
LARGE = 2**62 + 1
# Gives /similar a request that lasts until the test ends it, one that fails, and one that leaves a
# file. The first warm-up never ends, which must not stop the server from reloading.
PLUGIN = """
import functools, pathlib, time, pyg_rec
from pyg_rec.cli import reloading
real, warm_graph = pyg_rec.Recommender.similar_items, reloading._warm_graph

def stuck(model):
    reloading._warm_graph = warm_graph
    time.sleep(3600)

reloading._warm_graph = stuck

@functools.wraps(real)
def similar_items(self, items=None, **options):
    if items == ["broken"]:
        raise RuntimeError("a private cause")
    if items == ["abandoned"]:
        pathlib.Path("abandoned").touch()
    if items == ["slow"]:
        with open("working", "a") as file:
            file.write("x")
        while pathlib.Path("working").exists():
            time.sleep(0.01)
    return real(self, items, **options)

pyg_rec.Recommender.similar_items = similar_items
"""


def shop(recipe, user="c{}".format, item="sku{}".format):
    pairs = random_mask(30, 40, density=0.25).nonzero().tolist()
    rows = pd.DataFrame([(user(u), item(i)) for u, i in pairs], columns=["user", "item"])
    catalogue = pd.DataFrame({"item": map(item, range(40)), "brand": [*"abc", None] * 10})
    catalogue["price"], catalogue["added"] = [0.5, None] * 20, pd.Timestamp("2024-03-01")
    return pyg_rec.fit(pyg_rec.read_interactions(rows, items=catalogue), recipe, progress=False)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def rows_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@dataclass
class Server:
    client: httpx.Client
    folder: Path

    @property
    def file(self):
        return self.folder / "shop.rec"

    def log(self):
        return (self.folder / "log").read_text()

    def health(self):
        return self.client.get("/health").raise_for_status().json()

    def ask(self, path, **body):
        reply = self.client.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return json.loads(reply.text, parse_constant=pytest.fail)

    def replace(self, model):
        before = self.health()["model"]
        model.save(self.file)
        wait_for(lambda: self.health()["model"] != before)


@pytest.fixture(scope="module")
def model():
    return shop("ease")


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    model.save(folder / "shop.rec")
    (folder / "faults.py").write_text(PLUGIN)
    flags = f"--port 0 --max-rows {MAX_ROWS} --max-bytes {MAX_BYTES} --plugin faults.py"
    command = [sys.executable, "-m", "pyg_rec", "serve", "shop.rec", *flags.split()]
    environment = os.environ | {TOKEN_VARIABLE: f"{TOKEN}\n"}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=log)

    def address():
        text = (folder / "log").read_text()
        assert process.poll() is None, text
        return re.search(r"http://127\.0\.0\.1:\d+", text)

    try:
        url, headers = wait_for(address)[0], {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
            yield Server(client, folder)
        process.send_signal(signal.SIGTERM)
        process.wait(10)
        assert (folder / "log").read_text().count("Traceback") <= 1  # The plugin's.
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/recommend", {"users": ["c3", "nobody"], "k": 4}),
        ("/recommend", {"users": "c3", "exclude_seen": False, "diversity": 0.5}),
        ("/recommend", {"users": None, "items": ["sku1", "sku2", "new"], "exclude": ["sku2"]}),
        ("/recommend", {"users": ["nobody"], "unknown": "skip"}),
        ("/recommend", {"users": []}),
        ("/recommend", {"users": ["c3"], "items": []}),
        ("/similar", {"items": ["sku4"], "k": 3, "among": ["sku1", "sku2", "sku3"]}),
        ("/recommend", {"users": ["c3", "c4"], "items": {"c3": ["sku1"], "c4": ["sku2", "sku5"]}}),
        ("/recommend", {"users": ["c3", "guest"], "history": {"c3": ["sku1"], "guest": "sku2"}}),
        ("/recommend", {"users": ["c3"], "max_per": {"brand": 1}, "columns": ["brand", "price"]}),
        ("/similar", {"columns": "brand"}),
        ("/audience", {"items": ["sku4", "new"], "k": 3, "exclude": ["c1"], "unknown": "skip"}),
        ("/explain", {"user": "c3", "item": "sku4", "columns": ["price"]}),
        ("/explain", {"user": "c3", "item": "sku4"}),
    ],
)
def test_a_reply_is_the_frame_that_python_returns(server, model, path, body):
    frame = getattr(model, CALLS[path].method)(**body)
    assert server.ask(path, **body) == {"results": rows_of(frame), **frame.attrs}


@pytest.mark.parametrize("field", ["items", "exclude", "history"])
def test_json_rows_are_treated_as_a_data_frame(server, model, field):
    users = ["c3", "c4"]
    rows = rows_of(model.recommend(users, k=2)[["user", "item"]])
    expected = rows_of(model.recommend(users, **{field: pd.DataFrame(rows)}))
    assert expected != rows_of(model.recommend(users))
    assert server.ask("/recommend", users=users, **{field: rows})["results"] == expected


def test_dates_are_returned_in_iso_format(server):
    [row] = server.ask("/recommend", users="c3", k=1, columns=["added"])["results"]
    assert row["added"].startswith("2024-03-01T00:00:00")


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/recommend", b"", 400, "not JSON"),
        ("/recommend", b'{"users": ["c3"]', 400, "line 1 column 17"),
        ("/recommend", b'{"users": ["\xff"]}', 400, "utf-8"),
        ("/recommend", b'{"users": [NaN]}', 400, "NaN is not"),
        ("/recommend", b"[" * 40_000, 400, "nested too deeply"),
        ("/recommend", ["c3"], 422, "must be a JSON object"),
        ("/recommend", {"user": "c3"}, 422, "unknown field 'user'; did you mean 'users'?"),
        ("/recommend", {"self": 1}, 422, "unknown field 'self'"),
        ("/recommend?k=3", {"users": "c3"}, 422, "not in the URL"),
        ("/recommend", {"users": [True]}, 422, "an id in users must be text or a number, got true"),
        ("/recommend", {"users": [["c3"]]}, 422, "an id in users"),
        ("/recommend", {"exclude": {"c3": [None]}}, 422, "an id in exclude"),
        ("/recommend", {"exclude": [{"user": "c3"}]}, 422, "each row of exclude"),
        ("/recommend", {"history": ["sku1"]}, 422, "each row of history"),
        ("/recommend", {"history": "log.csv"}, 422, "history must map each user"),
        ("/recommend", {"users": ["c3"] * 2, "history": {"c3": ["sku1"]}}, 422, "'c3' 2 times"),
        ("/recommend", {"columns": ["brnd"]}, 422, "did you mean 'brand'?"),
        ("/recommend", {"max_per": 2}, 422, "max_per must map"),
        ("/similar", {"exclude": {"c3": ["sku1"]}}, 422, "an id in exclude"),
        ("/audience", {"items": None}, 422, "an id in items"),
        ("/audience", {"items": ["sku1"] * 21}, 413, "items has 21 ids, and with k=100"),
        ("/recommend", {"users": 1, "history": dict.fromkeys(range(201), 1)}, 413, "history has"),
        ("/recommend", {"k": "3"}, 422, "k must be an integer"),
        ("/recommend", {"k": "x" * 40_000}, 422, "k must be an integer"),
        ("/recommend", {"diversity": 2}, 422, "diversity must be"),
        ("/recommend", {"users": ["\ud800"]}, 422, "surrogates"),
        ("/recommend", {"users": "c99", "unknown": "error"}, 422, "the user 'c99'"),
        ("/explain", {"user": "c3"}, 422, "'item' is missing"),
        ("/explain", {"user": "c3", "item": "sku99"}, 422, "does not know the item 'sku99'"),
        ("/recommend", {"k": 67}, 413, "users is not given, which means all 30"),
        ("/similar", {"k": 51}, 413, "items is not given, which means all 40"),
        ("/recommend", {"users": ["c3"] * 201, "k": 1}, 413, "the limit is 2,000 (--max-rows)"),
        ("/recommend", {"users": [], "k": 10**30}, 413, "--max-rows"),
        ("/recommend", {"users": "c3", "k": 1001, "diversity": 1}, 413, "at most 1,000"),
        ("/recommend", {"users": "c" * 2049}, 413, "2,049 characters"),
        ("/recommend", b" " * (MAX_BYTES + 1), 413, "50,000 bytes (--max-bytes)"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, cause):
    reply = server.client.post(path, content=body if type(body) is bytes else json.dumps(body))
    assert reply.status_code == status
    assert cause in reply.json()["detail"]
    assert len(reply.text) < 600


def test_a_request_at_the_limits_is_answered(server):
    body = json.dumps({"users": ["c3"] * 200}).ljust(MAX_BYTES).encode()
    for content in (body, iter([body[:100], body[100:]])):
        assert len(server.client.post("/recommend", content=content).json()["results"]) == MAX_ROWS


@pytest.mark.parametrize(
    ("token", "rest", "status"),
    [
        (TOKEN, f"Content-Length: {10**12}\r\n\r\n", 413),
        (TOKEN, "Transfer-Encoding: chunked\r\n\r\n" + f"1000\r\n{' ' * 0x1000}\r\n" * 13, 413),
        ("wrong", "Content-Length: 10\r\n\r\n", 401),
    ],
    ids=["stated length", "chunked", "no token"],
)
def test_a_refusal_does_not_wait_for_the_end_of_the_body(server, token, rest, status):
    start = f"POST /recommend HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    with socket.create_connection(("127.0.0.1", server.client.base_url.port), 30) as connection:
        connection.sendall((start + rest).encode())
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


def test_text_is_an_id_and_never_a_file(server):
    best = server.ask("/recommend", users="c3", k=1)["results"]
    file = server.folder / "ids.txt"
    file.write_text(best[0]["item"])
    assert server.ask("/recommend", users="c3", k=1, exclude=str(file))["results"] == best
    for _ in range(2):  # Python would show a warning only once.
        reply = server.ask("/recommend", users="c3", items=str(file))
        assert (reply["results"], reply["unknown_items"]) == ([], 1)
        assert "knows none of the 1 allowed" in reply["warnings"][0]
    assert "warnings" not in server.ask("/recommend", users="c3")


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer a-toke", b"Bearer \xe9", b"a-token"])
def test_without_the_token_routes_are_refused_and_health_shows_only_the_status(server, header):
    headers = {b"Authorization": header}
    for path, call in CALLS.items():
        reply = server.client.post(path, json=call.example, headers=headers)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert server.client.get("/health", headers=headers).json() == {"status": "ok"}


def test_a_server_without_a_token_needs_no_authorization(server):
    async def ask(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            lists = await client.post("http://localhost/recommend", json={"users": "c3"})
            return lists.json(), (await client.get("http://localhost/health")).json()

    app = build_app(WatchedModel(server.file, "cpu"), None, max_rows=10, max_bytes=100)
    lists, health = asyncio.run(ask(app))
    assert lists == server.ask("/recommend", users="c3")
    assert health["model"]["users"] == 30


def test_the_openapi_page_has_every_argument_and_examples_that_work(server):
    assert "/openapi.json" in server.client.get("/docs").text
    paths = server.client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/health", *CALLS}
    for path, call in CALLS.items():
        body = paths[path]["post"]["requestBody"]["content"]["application/json"]
        _, *names = inspect.signature(getattr(pyg_rec.Recommender, call.method)).parameters
        assert set(body["schema"]["properties"]) == set(names)
        assert server.ask(path, **body["example"])["results"]


def test_a_busy_route_blocks_no_other_and_skips_requests_whose_client_has_gone(server):
    working, body = server.folder / "working", '{"items": ["abandoned"]}'
    head = f"POST /similar HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    with ThreadPoolExecutor(2) as pool:
        slow = [pool.submit(server.ask, "/similar", items=["slow"]) for _ in range(2)]
        try:
            wait_for(lambda: working.exists() and working.read_text() == "xx")
            with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as client:
                client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                assert server.ask("/recommend", users="c3")["results"]
            assert server.health()["status"] == "ok"
            assert server.ask("/recommend", users="c3")["results"]
            assert not any(request.done() for request in slow)
        finally:
            working.unlink()
        assert all(request.result()["results"] for request in slow)
    assert server.ask("/similar", items=["sku4"])["results"]
    assert not (server.folder / "abandoned").exists()


def test_a_full_queue_and_a_shutdown_give_503_and_other_routes_still_answer(server, monkeypatch):
    async def ask(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:

            def post(path, **body):
                return asyncio.create_task(client.post(f"http://localhost{path}", json=body))

            slow = [post("/audience", items="sku4", k=1) for _ in range(6)]
            [full], admitted = await asyncio.wait(slow, return_when=asyncio.FIRST_COMPLETED)
            assert (await post("/recommend", users="c3")).status_code == 200
            for request in admitted:
                request.cancel()  # As uvicorn does when the time for a shutdown is up.
            cancelled = await asyncio.gather(*admitted)
            release.set()
            assert (await post("/audience", items="sku4", k=1)).status_code == 200
            return full.result(), *cancelled

    def answer(watched, call, *rest, real=http_app._answer):
        assert call.method != "audience" or release.wait(10)
        return real(watched, call, *rest)

    release = Event()
    monkeypatch.setattr(http_app, "_MAX_WAITING", 3)
    monkeypatch.setattr(http_app, "_answer", answer)
    app = build_app(WatchedModel(server.file, "cpu"), None, max_rows=10, max_bytes=100)
    causes = ["3 requests are already waiting"] + ["shut down"] * 5
    for reply, cause in zip(asyncio.run(ask(app)), causes, strict=True):
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        assert cause in reply.json()["detail"]


def test_an_internal_error_is_logged_and_hidden_from_the_client(server):
    reply = server.client.post("/similar", json={"items": ["broken"]})
    assert reply.status_code == 500
    assert "private" not in reply.json()["detail"]
    assert "RuntimeError: a private cause" in server.log()


def test_no_request_fails_while_the_file_is_damaged_removed_and_replaced(server, model):
    newer, stop = shop("itemknn"), Event()
    old, new = (rows_of(each.recommend("c3")) for each in (model, newer))
    assert old != new

    def keep_asking():
        replies = []
        while not stop.wait(0.005):
            replies.append(server.ask("/recommend", users="c3")["results"])
        return [*replies, server.ask("/recommend", users="c3")["results"]]

    whole = server.file.read_bytes()
    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for cause, spoil in {
                "cut short": lambda: server.file.write_bytes(whole[: len(whole) // 2]),
                "there is no model file": server.file.unlink,
            }.items():
                spoil()
                wait_for(lambda cause=cause: cause in (server.health()["reload_error"] or ""))
                assert server.health()["status"] == "stale"
                assert re.search(f"kept the old model: .*{cause}", server.log())
            server.replace(newer)
        finally:
            stop.set()
    health = server.health()
    assert (health["status"], health["reload_error"]) == ("ok", None)
    assert health["model"]["recipe"] == "itemknn"
    server.replace(model)
    for replies in (client.result() for client in clients):
        switch = replies.index(new)
        assert switch > 0
        assert replies == [old] * switch + [new] * (len(replies) - switch)


def test_large_integer_ids_are_written_as_text_and_small_ones_as_numbers(server, model):
    numbered = shop("popularity", user=int, item=lambda item: item and LARGE + item)
    server.replace(numbered)
    try:
        lists = server.ask("/recommend", users=[3], k=40, exclude_seen=False)["results"]
        only = server.ask("/recommend", users="3", items=[LARGE + 2, 0.5], exclude_seen=False)
        rows = [{"user": 3, "item": item} for item in (LARGE + 2, 0.5)]
        own = server.ask("/recommend", users="3", items=rows, exclude_seen=False)
        why = server.ask("/explain", user=3, item=str(LARGE + 2))["results"]
    finally:
        server.replace(model)
    assert {row["user"] for row in lists} == {3}
    assert {row["item"] for row in lists} == {"0", *(str(LARGE + n) for n in range(1, 40))}
    assert [row["item"] for row in only["results"]] == [str(LARGE + 2)]
    assert own["results"] == only["results"]
    assert why[-1]["item"] is None


def refusal(capsys, *args):
    status, out, errors = run(capsys, "serve", *args)
    assert (status, out, errors.count("\n")) == (1, "", 1)
    return errors


def test_a_port_in_use_gives_a_one_line_error(server, capsys):
    port = server.client.base_url.port
    errors = refusal(capsys, server.file, "--port", port)
    assert f"port {port}: Address already in use; choose another --port" in errors


def test_a_missing_or_invalid_model_file_gives_a_one_line_error(tmp_path, capsys):
    assert "there is no model file" in refusal(capsys, tmp_path / "a.rec", "--port", 0)
    (tmp_path / "a.rec").write_text("user,item")
    assert "not a pyg-rec model file" in refusal(capsys, tmp_path / "a.rec", "--port", 0)


@pytest.mark.parametrize("package", ["fastapi", "uvicorn"])
def test_a_missing_serve_extra_gives_its_install_line(package, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, package, None)
    assert "pip install fastapi uvicorn" in refusal(capsys, "a.rec", "--port", 0)


def test_an_empty_token_is_refused(monkeypatch, capsys):
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    assert "PYG_REC_TOKEN is set but empty" in refusal(capsys, "a.rec", "--port", 0)


@pytest.mark.parametrize(
    ("address", "token", "warns"),
    [("0.0.0.0", None, True), ("::", None, True), ("0.0.0.0", b"t", False), ("::1", None, False)],
)
def test_listening_beyond_loopback_without_a_token_warns(address, token, warns, caplog):
    warn_if_exposed(address, token)
    assert (TOKEN_VARIABLE in caplog.text) == warns
