"""Reloading, polled step by step. test_serve.py tests it in a running server."""

import gc
import weakref
from pathlib import Path
from threading import Event

import pandas as pd
import pytest

import pyg_rec
from pyg_rec.cli import reloading
from pyg_rec.cli.reloading import WatchedModel

FILES = Path(__file__).parents[1] / "fixtures" / "version-1"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.rec").write_bytes((FILES / "ease.rec").read_bytes())
    return tmp_path / "a.rec"


def write(file, name):
    file.write_bytes((FILES / f"{name}.rec").read_bytes())


def after_two_polls(watched):
    watched.poll()
    watched.poll()
    return watched.current.summary["recipe"], watched.current.reload_error


def test_a_file_is_loaded_once_and_not_while_it_grows(file):
    watched, whole = WatchedModel(file, "cpu"), (FILES / "popularity.rec").read_bytes()
    first = watched.current
    after_two_polls(watched)
    for length in (10, 100, 1000):
        file.write_bytes(whole[:length])
        watched.poll()
    assert watched.current is first
    file.write_bytes(whole)
    assert after_two_polls(watched) == ("popularity", None)
    second = watched.current
    after_two_polls(watched)
    assert watched.current is second


def test_the_model_is_reloaded_when_its_symlink_changes(tmp_path):
    link = tmp_path / "latest.rec"
    link.symlink_to(FILES / "ease.rec")
    watched = WatchedModel(link, "cpu")
    link.unlink()
    link.symlink_to(FILES / "popularity.rec")
    assert after_two_polls(watched) == ("popularity", None)


def test_the_old_model_is_freed_after_its_last_request(file):
    write(file, "mf")
    watched = WatchedModel(file, "cpu")
    in_use = watched.current.model
    in_use._state.cycle = in_use._state
    state = weakref.ref(in_use._state)
    gc.disable()  # A quiet server may not collect for hours.
    try:
        write(file, "popularity")
        after_two_polls(watched)
        watched.poll()
        del in_use
        assert state() is not None
        watched.poll()
        assert state() is None
    finally:
        gc.enable()


def test_a_model_that_loads_but_cannot_recommend_is_not_served(file, monkeypatch):
    watched = WatchedModel(file, "cpu")
    monkeypatch.setattr(pyg_rec.Recommender, "recommend", lambda *_, **__: 1 / 0)
    write(file, "popularity")
    assert after_two_polls(watched) == ("ease", "division by zero")


def test_a_reload_that_ran_out_of_memory_is_retried(file, monkeypatch):
    def no_room(*_, **__):
        raise MemoryError

    watched = WatchedModel(file, "cpu")
    monkeypatch.setattr(reloading, "_RETRY_SECONDS", -1)
    write(file, "popularity")
    with monkeypatch.context() as patch:
        patch.setattr(pyg_rec, "load", no_room)
        assert after_two_polls(watched) == ("ease", "MemoryError")
    assert after_two_polls(watched) == ("popularity", None)


def test_the_warm_up_does_not_use_the_heaviest_user(file, monkeypatch):
    rows = [("bot", item) for item in range(9)] + [(user, 1) for user in "abc"] + [("a", 2)]
    graph = pyg_rec.read_interactions(pd.DataFrame(rows, columns=["user", "item"]), verbose=False)
    watched, explained = WatchedModel(file, "cpu"), []
    pyg_rec.fit(graph, "popularity", progress=False).save(file)
    monkeypatch.setattr(pyg_rec.Recommender, "explain", lambda _, user, __: explained.append(user))
    assert after_two_polls(watched) == ("popularity", None)
    assert explained in (["b"], ["c"])


def test_a_slow_warm_up_does_not_hold_up_a_reload(file, monkeypatch):
    watched, release, ended = WatchedModel(file, "cpu"), Event(), []
    monkeypatch.setattr(reloading, "_WARM_SECONDS", 0.01)
    monkeypatch.setattr(reloading, "_warm_graph", lambda _: ended.append(release.wait(10)))
    write(file, "popularity")
    assert after_two_polls(watched) == ("popularity", None)
    assert not ended
    release.set()


def test_a_model_whose_warm_up_crashes_is_not_served(file, monkeypatch):
    watched = WatchedModel(file, "cpu")
    monkeypatch.setattr(pyg_rec.Recommender, "explain", lambda *_: 1 / 0)
    write(file, "popularity")
    assert after_two_polls(watched) == ("ease", "division by zero")


def test_a_new_model_without_faiss_support_is_served_with_a_warning(file, caplog):
    watched = WatchedModel(file, "cpu")
    watched.uses_faiss = True
    write(file, "itemknn")
    assert after_two_polls(watched) == ("itemknn", None)
    assert "cannot answer requests for index 'faiss'" in caplog.text
