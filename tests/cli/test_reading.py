"""The commands' sources, what a model remembers of its table, and the files that they write."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.serving.graph_record import graph_record
from pyg_rec.storage.file import read_file, write_file
from tests.cli.shell import run
from tests.helpers import quiet_fit

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

RATINGS = "1\t10\t5\t900\n1\t20\t4\t910\n2\t10\t5\t920\n2\t30\t1\t930\n3\t20\t4\t940\n"
ORDERS = "who;what;day;n\nann;thé;31/01/2024;2\nbob;jam;30/01/2024;1\nNULL;jam;30/01/2024;1\n"
ORDER_FLAGS = "--user who --item what --time day --weight n --drop-users NULL --encoding cp1252"


@pytest.fixture
def ok(tmp_path, monkeypatch, capsys):
    """Write the files that are given by name, and run a command that has to succeed."""
    monkeypatch.chdir(tmp_path)

    def ok(line, files=()):
        for name, text in dict(files).items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(text.encode("cp1252"))
        recipe = ["--recipe", "itemknn", "--out", "m"] * line.startswith("fit")
        status, out, err = run(capsys, *shlex.split(line), *recipe)
        assert status == 0, err
        return out, err

    return ok


def last_edge(path="m"):
    model = pyg_rec.load(path)
    store = model._graph[EDGE]
    user, item = store.edge_index[:, -1].tolist()
    values = [store[key][-1].item() for key in ("time", "edge_weight") if key in store]
    return model.user_ids[user], model.item_ids[item], *values


@pytest.mark.parametrize("source", ["parts", "'parts/*.csv'", "parts/a.csv parts/b.csv", "-"])
def test_a_source_may_be_several_files_or_standard_input(ok, monkeypatch, source):
    files = {"parts/a.csv": "user,item\nu,a\n", "parts/b.csv": "user,item\nv,b\nv,a\n"}
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"user,item\nu,a\nv,b\nv,a\n")))
    assert "2 users, 2 items, 3 interactions" in ok(f"fit {source}", files)[0]


@pytest.mark.parametrize(
    ("content", "flags", "advice", "mend", "pairs"),
    [
        ("user,item\na,N1 N2 N3\nb,N2 N3\n", "", "--item-separator ' '", "", 5),
        ("user,x,y\na,1,0\nb,0,1\nc,1,1\n", "--item 1", "--layout 'wide'", "", 4),
        ("a1,b,c\nb,d\na1\nc,a1,d\n", "--user 0 --item 1", "--layout 'baskets'", "", 9),
        (
            'user,item,on\na,b,"09 13, 2009"\n',
            "--time on",
            "--time-format",
            "'%m %d, %Y' --time on",
            1,
        ),
    ],
)
def test_the_flag_that_a_message_suggests_fixes_the_reading(
    ok, capsys, content, flags, advice, mend, pairs
):
    Path("log.csv").write_text(content)
    assert advice in run(capsys, "info", "log.csv", *flags.split())[2]
    out, err = ok(f"info log.csv --json {advice} {mend}")
    assert (json.loads(out)["interactions"], err) == (pairs, "")


def test_an_id_in_a_suggested_flag_is_shell_quoted(ok):
    label = "it's $(date)"
    _, err = ok("info log.csv", {"log.csv": f"user,item\n1,a\n2,a\n3,a\n{label},b\n"})
    assert err.endswith(f"--drop-users {shlex.quote(label)}\n")


def test_a_cut_at_a_date_works_on_yyyymmdd_times(ok):
    days = ["u,a,01", "v,a,02", "v,b,03", "w,c,04", "u,b,20", "w,a,21"]
    log = "user,item,date\n" + "".join(f"{row[:4]}202401{row[4:]}\n" for row in days)
    ok("fit log.csv --time date", {"log.csv": log})
    assert "(2 users)" in ok("fit log.csv --time date --test-from 2024-01-15")[0]


def test_update_and_evaluate_apply_the_saved_min_rating(ok):
    files = {"u.data": RATINGS, "new.tsv": "3\t10\t5\t950\n2\t20\t1\t960\n"}
    ok("fit u.data --min-rating 4 --time timestamp", files)
    assert json.loads(ok("evaluate m new.tsv --json")[0])["users"] == 1
    out, err = ok("update m new.tsv --out n")
    assert "1 new interactions" in out
    assert "--min-rating 4" in err
    assert last_edge("n") == ("3", "10", 950)
    assert "0 new interactions" in ok("update n new.tsv --out n")[0]
    assert "2 new interactions" in ok("update m new.tsv --min-rating 1 --out n")[0]
    out, err = ok("update m new.tsv --ignore-saved-flags --user 0 --item 1 --out n")
    assert "2 new interactions" in out
    assert "all of its rows count as liked" in err


@pytest.mark.parametrize("day", ["01/02/2024", "02/01/2024 0:00\n;;01/31/2024;", "2024-02-01"])
def test_columns_encoding_and_the_order_of_days_are_remembered(ok, day):
    ok(f"fit log.csv {ORDER_FLAGS}", {"log.csv": ORDERS})
    new = f"n;what;who;day\n1;jam;NULL;2024-02-01\n3;thé;bob;{day}\n"
    ok("update m new.csv --out m", {"new.csv": new.replace(";;01/31/2024;", ";;;01/31/2024")})
    assert last_edge() == ("bob", "thé", pd.Timestamp("2024-02-01").timestamp(), 3)
    assert list(pyg_rec.load("m").user_ids) == ["ann", "bob"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("a1;u1\nb1;u2\n", "--user 1 --item 0 --no-header --separator ';'"),
        ("a1,u1\nb1,u2\n", "--user 1 --item 0 --no-header"),
        ("user,a1,b1\nu1,1,0\nu2,0,1\n", "--layout wide"),
        ("customer,sku\nu1,a1\nu2,b1\n", ""),
    ],
)
def test_saved_flags_are_not_applied_to_a_table_of_another_layout(ok, content, flags):
    ok(f"fit log.csv {flags}", {"log.csv": content, "new.csv": "user,item\nu2,7\n"})
    assert "1 new interactions" in ok("update m new.csv --out m")[0]
    assert last_edge() == ("u2", "7")


def test_histories_are_read_as_the_models_table_was(ok):
    ok("fit u.data --min-rating 4", {"u.data": RATINGS, "h.tsv": "9\t10\t5\t1\n9\t20\t1\t2\n"})
    assert ok("recommend m --history h.tsv")[0].splitlines()[1].startswith("9,20,1,")


@pytest.mark.parametrize("content", ["", "user,item,rating\n", "user,item,rating\n1,30,1\n"])
def test_update_with_an_empty_table_keeps_the_model(ok, content):
    ok("fit u.data --min-rating 4", {"u.data": RATINGS, "new.csv": content})
    assert "stays as it is" in ok("update m new.csv --out n")[1]
    assert read_file("n", "model").content.keys() == read_file("m", "model").content.keys()
    assert pyg_rec.load("n").recommend().equals(pyg_rec.load("m").recommend())


def test_new_baskets_are_new_users_and_cannot_be_a_test(ok, capsys):
    ok("fit log.csv --layout baskets", {"log.csv": "a,b\nb,c\n", "new.csv": "c,a,b\n"})
    assert "1 new users, 0 new items and 3 new" in ok("update m new.csv --out m")[0]
    assert list(pyg_rec.load("m").user_ids) == [1, 2, 3]
    assert "by their row numbers" in run(capsys, "evaluate", "m", "new.csv")[2]
    baskets = pyg_rec.read_interactions("new.csv", layout="baskets")
    with pytest.warns(UserWarning, match="only the row numbers of its baskets"):
        pyg_rec.evaluate(pyg_rec.load("m"), baskets)


def test_saved_flags_are_optional_and_stored_outside_the_graph(ok, capsys):
    ok(f"fit log.csv {ORDER_FLAGS}", {"log.csv": ORDERS})
    summary = json.loads(ok("info m --json")[0])
    assert (summary["read_with"]["time"], summary["read_with"]["day_first"]) == ("day", True)
    assert summary["times"] == "dates or Unix times in seconds"
    assert list(graph_record(pyg_rec.load("m")._graph)["attributes"]) == ["ordered"]

    content = read_file("m", "model").content
    write_file("bad", "model", content | {"reading": content.pop("reading") | {"names": 3}})
    assert "is damaged" in run(capsys, "recommend", "bad")[2]
    write_file("old", "model", content)
    assert "0 new interactions" in ok(f"update old log.csv {ORDER_FLAGS} --out old")[0]


@pytest.mark.parametrize(
    "line",
    [
        "fit split --out split/train.txt",
        "fit split --out split/../split/test.txt",
        "fit parts --out parts/a.csv",
        "fit parts/*.csv --out parts/a.csv",
        "fit split --test parts --out parts/a.csv",
        "update m parts --out parts/a.csv",
        "recommend m --history parts --out parts/a.csv",
        "compare parts/a.csv --recipes ease --plot parts/a.csv",
    ],
)
def test_no_input_is_overwritten(ok, capsys, line):
    files = {"split/train.txt": "1 1 2\n2 1\n", "split/test.txt": "2 2\n", "parts/a.csv": "1,2\n"}
    ok("fit split", files)
    status, _, err = run(capsys, *line.split())
    assert status == 1
    assert "is a file that this command reads" in err
    assert {name: Path(name).read_text() for name in files} == files


def test_ids_that_look_like_escapes_are_read_back_the_same(ok):
    ids = ["a\rb", "Unit_x0020_Pack", "_x005F_x000D_", "_x0020\rz", "plain"]
    graph = pyg_rec.read_interactions(pd.DataFrame({"user": "u", "item": ids}))
    quiet_fit(graph, "popularity").save("m")
    for name in ("lists.csv", "lists.xlsx"):
        ok(f"recommend m --include-seen --out {name}")
    with open("lists.csv", newline="") as file:
        assert {row["item"] for row in csv.DictReader(file)} == set(ids)
    assert set(pd.read_excel("lists.xlsx", engine="calamine")["item"]) == set(ids)
    assert set(pd.read_excel("lists.xlsx", engine="openpyxl")["item"]) >= set(ids[1:3])


def test_the_program_reads_standard_input_and_exits_without_warnings():
    script = "import gc, pyg_rec.cli\ntry: pyg_rec.cli.main()\nfinally: print(gc.isenabled())"
    command = [sys.executable, "-c", script, "info", "-", "--json"]
    result = subprocess.run(command, input="user,item\na,b\n", capture_output=True, text=True)
    summary, is_collecting = result.stdout.splitlines()
    assert (json.loads(summary)["interactions"], is_collecting, result.stderr) == (1, "True", "")
