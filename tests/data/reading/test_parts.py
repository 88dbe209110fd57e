"""Several files as one table, and sources that are no file."""

import gzip
import io
import os
import sqlite3
import sys
from contextlib import closing
from datetime import date, datetime
from threading import Thread

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PAIRS = [("007", "a"), ("7", "b"), ("8", "a")]


@pytest.fixture
def parts(tmp_path, write):
    write("user,item\n007,a\n", "part-1.csv")
    write("Sales\n\nItem;User\nb;7\n", "part-2.csv")
    write("", "part-3.csv")
    write("user,item\n", "part-4.csv")
    write(gzip.compress(b'{"user": 8, "item": "a"}'), "part-10.jsonl.gz")
    for name in ("_SUCCESS", ".part-1.csv.crc", "README.md"):
        write("x", name)
    return tmp_path


def test_a_folder_a_glob_or_a_list_of_files_is_one_table(parts, edges):
    assert edges(parts, ordered=True) == edges(parts / "part-*", ordered=True) == PAIRS
    assert edges(parts) == edges(f"{parts}/") == [PAIRS[0], PAIRS[2], PAIRS[1]]
    listed = [parts / "part-10.jsonl.gz", str(parts / "part-?.csv"), parts / "part-1.csv"]
    assert edges(listed) == [PAIRS[2], *PAIRS[:2]]
    with pytest.raises(FileNotFoundError, match=r"day-\*"):
        edges([parts / "part-1.csv", parts / "day-*"])


def test_a_file_name_with_brackets_is_not_a_glob(write, edges):
    write("user,item\nx,y\n", "log1.csv")
    assert edges(write("user,item\n007,a\n", "log[1].csv")) == PAIRS[:1]


def test_parts_after_the_first_need_no_header(tmp_path, write, edges):
    write("item,user,n\na,007,1\n", "xaa")
    write("b,7,1\na,8,1\n", "xab")
    assert edges(tmp_path) == PAIRS


def test_another_table_among_the_parts_is_refused(parts, write, edges):
    write("sku,price\na,3\n", "products.csv")
    with pytest.raises(ValueError, match=r"'user' .* products\.csv has .* parts of one table"):
        edges(parts)


def test_an_error_names_the_part_and_its_row(tmp_path, write, edges):
    write("user,item,n\na,x,1\nb,x,1\n", "a.csv")
    write("user,item,n\na,y,1\nb,y,many\n", "b.csv")
    with pytest.raises(ValueError, match=r"'many' in row 3 of b\.csv"):
        edges(tmp_path, weight="n")


@pytest.mark.parametrize(
    ("first", "second", "users"),
    [
        (pa.array([7, 8]), pa.array(["007", "7"]), ["7", "8", "007"]),
        (pa.array([7], pa.int32()), pa.array([2**40]), [7, 2**40]),
        (pa.array([], pa.null()), pa.array([7]), [7]),
        (pa.array([None], pa.string()), pa.array([7]), [7]),
        (pa.array([2**53 + 1]), pa.array([12345678901.0, None]), [2**53 + 1, 12345678901]),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), ["-1", str(2**64 - 1)]),
        (pa.array(["a"]).dictionary_encode(), pa.array([b"b"]), ["a", "b"]),
        (pa.array([12345678901.0]), pa.array(["x"]), ["12345678901", "x"]),
    ],
)
def test_parquet_parts_with_different_id_types_keep_exact_ids(
    tmp_path, edges, first, second, users
):
    for name, column in (("a", first), ("b", second)):
        table = pa.table({"user": column, "item": pa.array(["x"] * len(column), pa.string())})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    assert edges(tmp_path) == [(user, "x") for user in users]


def test_parts_may_have_times_of_different_types(tmp_path, edges):
    times = [date(1970, 1, 2), datetime(1970, 1, 3, 1), "1970-01-04"]
    for user, time in enumerate(times):
        pq.write_table(pa.table({"user": [user], "item": [5], "at": [time]}), tmp_path / f"{user}")
    assert [edge[2] for edge in edges(tmp_path, time="at")] == [86400, 176400, 259200]


def test_folder_names_are_columns_of_text_parts_too(tmp_path, edges):
    for user, item in PAIRS:
        (folder := tmp_path / f"day=1970-01-02/user={user}").mkdir(parents=True)
        (folder / "part.csv").write_text(f"item,n\n{item},1\n")
    assert sorted(edges(tmp_path, time="day")) == [(*pair, 86400) for pair in PAIRS]


@pytest.mark.parametrize("name", ["rows.parquet.snappy", "rows.parquet.gzip", "rows.parquet.gz"])
def test_parquet_is_known_by_its_content(tmp_path, edges, name):
    pd.DataFrame(PAIRS, columns=["user", "item"]).to_parquet(tmp_path / name)
    assert edges(tmp_path / name) == PAIRS


def test_a_lazy_frame_computes_only_the_wanted_columns(edges):
    frame = pl.DataFrame(PAIRS, schema=["user", "item"], orient="row").lazy()
    assert edges(frame.with_columns(broken=pl.col("item").cast(pl.Int64))) == PAIRS


@pytest.mark.parametrize("method", ["to_csv", "to_parquet", "to_json"])
def test_csv_parquet_and_json_are_read_from_standard_input(edges, monkeypatch, method):
    options = {"orient": "records"} if method == "to_json" else {}
    frame = pd.DataFrame(PAIRS, columns=["user", "item"])
    getattr(frame, method)(data := io.BytesIO(), **options)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.getvalue())))
    assert edges("-") == PAIRS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read(tmp_path, edges):
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_text, args=["user,item\n007,a\n"], daemon=True).start()
    assert edges(pipe) == PAIRS[:1]


def test_a_sqlite_file_is_refused_with_advice(tmp_path, edges):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("create table log (user, item)")
    with pytest.raises(ValueError, match=r"is a database; .*pandas\.read_sql"):
        edges(tmp_path / "shop.db")


@pytest.mark.parametrize("item", [None, "events", "events.aid"])
def test_nested_objects_are_named_as_the_cause(write, edges, item):
    path = write('{"session": 1, "events": [{"aid": 10}]}\n', "log.jsonl")
    with pytest.raises(ValueError, match=r"nested objects.*pandas\.json_normalize"):
        edges(path, user="session", item=item)


def test_a_rating_that_is_not_asked_for_may_be_missing_from_a_part(tmp_path, edges):
    pq.write_table(pa.table({"user": [1], "item": [5], "rating": [4]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"user": [2], "item": [5]}), tmp_path / "b.parquet")
    assert edges(tmp_path) == [(1, 5), (2, 5)]
