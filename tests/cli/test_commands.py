import inspect
import io
import json
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.cli import lists, tables
from pyg_rec.cli.options import TableOptions
from pyg_rec.data.ids import TEXT
from pyg_rec.serving import Recommender
from tests.cli.shell import run
from tests.helpers import quiet_fit, random_mask

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

USERS = [2**60 + 1, *range(1, 20)]
ITEMS = ["007", "7", "=1+1", "#N/A", "thé, vert", *(f"i{n}" for n in range(7))]
PAIRS = random_mask(len(USERS), len(ITEMS)).nonzero().tolist()
ROWS = pd.DataFrame([(USERS[u], ITEMS[i]) for u, i in PAIRS], columns=["user", "item"])


@pytest.fixture(scope="module")
def fitted():
    return quiet_fit(pyg_rec.read_interactions(ROWS, verbose=False), "lightgcn", epochs=2)


@pytest.fixture(autouse=True)
def model(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lists, "BLOCK_ROWS", 30)
    fitted.save("m")
    ROWS.to_csv("log.csv", index=False)
    return fitted


def assert_prints(out, expected):
    printed = pd.read_csv(io.StringIO(out), dtype=expected.dtypes.to_dict(), keep_default_na=False)
    assert_frame_equal(printed, expected)


def test_all_users_are_listed_a_block_at_a_time(model, capsys, monkeypatch):
    expected, asked, recommend = model.recommend(k=5), [], Recommender.recommend

    def watched(self, users, *arguments, **keywords):
        asked.append(len(users))
        return recommend(self, users, *arguments, **keywords)

    monkeypatch.setattr(Recommender, "recommend", watched)
    status, out, err = run(capsys, "recommend", "m", "-k", 5, "--raw-ids")
    assert (status, err, asked) == (0, "", [6, 6, 6, 2])
    assert_prints(out, expected)


def test_csv_and_parquet_files_hold_the_same_lists(model, capsys):
    for name in ("lists.csv", "lists.parquet"):
        assert run(capsys, "recommend", "m", "--out", name, "--raw-ids") == (0, "", "")
    assert_prints(Path("lists.csv").read_text("utf-8"), model.recommend())
    assert_frame_equal(pd.read_parquet("lists.parquet").astype({"item": TEXT}), model.recommend())


@pytest.mark.parametrize("command", ["recommend t", "similar t", "explain t --user u --item b"])
def test_csv_has_no_cell_that_a_spreadsheet_would_run(command, capsys):
    ids = ["=1+1", "+1", "-A1", "@a", "-5", "a=b", "b"]
    rows = pd.DataFrame({"user": ["u"] * 6 + ["=v"], "item": ids})
    quiet_fit(pyg_rec.read_interactions(rows), "ease", l2=1).save("t")
    (_, out, err), raw = (run(capsys, *command.split(), *flag) for flag in ([], ["--raw-ids"]))
    cells = set(pd.read_csv(io.StringIO(out), dtype=str)["item"]) - {"b"}
    assert cells == {"'=1+1", "'+1", "'-A1", "'@a", "-5", "a=b"}
    assert "\n=" not in out
    assert "--raw-ids" in err
    assert raw[1] == out.replace("'", "")


def test_a_missing_extra_is_named_before_the_model_is_opened(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "needs the excel extra" in run(capsys, "recommend", "absent", "--out", "l.xlsx")[2]


def test_excel_keeps_every_id_as_it_is(model, capsys):
    run(capsys, "recommend", "m", "-k", 12, "--include-seen", "--out", "lists.xlsx")
    header, *rows = openpyxl.load_workbook("lists.xlsx").active.rows
    expected = model.recommend(k=12, exclude_seen=False)
    assert [cell.value for cell in header] == list(expected.columns)
    assert [(row[1].value, row[1].data_type) for row in rows] == [(i, "s") for i in expected.item]
    assert {row[0].value for row in rows} == {str(USERS[0]), *USERS[1:]}


def test_more_rows_than_excel_holds_are_refused_before_any_are_made(capsys, monkeypatch):
    monkeypatch.setattr(tables, "EXCEL_ROWS", 199)
    monkeypatch.setattr(Recommender, "recommend", lambda *_, **__: pytest.fail("ranked"))
    status, _, err = run(capsys, "recommend", "m", "--out", "lists.xlsx")
    assert status == 1
    assert "up to 200 rows" in err


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet", "lists.xlsx"])
def test_a_failure_in_a_later_block_leaves_the_old_file(name, capsys):
    Path(name).write_text("old")
    Path("log.csv").write_text("user,item\na,i1\nb,i1\nc,i1\nnobody,gone\n")
    flags = "--history", "log.csv", "--unknown", "error", "--out", name
    status, _, err = run(capsys, "recommend", "m", *flags)
    assert status == 1
    assert "'nobody'; check the id, or pass --unknown 'skip'" in err
    assert Path(name).read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"m", "log.csv", name}


def test_unknown_users_fall_back_or_are_skipped(capsys):
    users = [word for user in (1, 2, 3, 4, "nobody") for word in ("--user", user)]
    _, _, err = run(capsys, "recommend", "m", *users, "--out", "lists.parquet")
    fallback = pd.read_parquet("lists.parquet").groupby("user").fallback.all()
    assert fallback.to_dict() == {"1": False, "2": False, "3": False, "4": False, "nobody": True}
    assert "1 of the 5" in err
    _, out, _ = run(capsys, "recommend", "m", "--user", "nobody", "--unknown", "skip")
    assert out == "user,item,rank,score,fallback\n"


def test_filters_come_from_files(model, capsys):
    Path("allow.txt").write_text("007\ni1\ni2\ngone\n")
    Path("block.txt").write_text("sku\ni2\n")
    filters = "allow.txt", "--exclude", "block.txt", "--raw-ids"
    _, out, err = run(capsys, "recommend", "m", "--items", *filters)
    assert_prints(out, model.recommend(items=["007", "i1"]))
    assert "1 of the 4 items in allow.txt, such as 'gone'" in err
    assert_prints(
        run(capsys, "similar", "m", "--among", *filters)[1],
        model.similar_items(among=["007", "i1"]),
    )


def test_recommend_reads_a_history_file_with_its_column_flags(model, capsys):
    Path("guests.txt").write_text("what\twho\n007\tb\ni1\ta\ni2\tb\ngone\tc\n")
    flags = "--user-column", "who", "--item-column", "what", "--separator", r"\t"
    rules = "--diversity", 0.7, "-k", 12, "--raw-ids"
    _, out, _ = run(capsys, "recommend", "m", "--history", "guests.txt", *flags, *rules)
    histories = {"b": ["007", "i2"], "a": ["i1"], "c": ["gone"]}
    assert_prints(out, model.recommend_from_history(histories, 12, diversity=0.7))


def test_similar_and_explain_print_what_python_returns(model, capsys):
    _, out, _ = run(capsys, "similar", "m", "--item", "007", "-k", 3, "--raw-ids")
    assert_prints(out, model.similar_items(["007"], 3))
    _, out, _ = run(capsys, "explain", "m", "--user", USERS[0], "--item", "7")
    parts = pd.read_csv(io.StringIO(out))
    assert parts.contribution.sum() == pytest.approx(model.score(USERS[0], "7")[0])
    assert len(parts) == 1 + (ROWS.user == USERS[0]).sum()


def test_update_may_replace_its_own_file(model, capsys):
    Path("new.csv").write_text("user,item\n99,007\n99,fresh\n1,fresh\n")
    flags = "--out", "m", "--epochs", 2, "--seed", 1, "--min-interactions", 5
    _, out, _ = run(capsys, "update", "m", "new.csv", *flags)
    assert "1 new users, 1 new items and 3 new interactions" in out
    expected = model.update(pyg_rec.read_interactions("new.csv"), epochs=2, seed=1)
    assert_frame_equal(pyg_rec.load("m").recommend(), expected.recommend())


def test_info_describes_a_table_and_a_model(capsys):
    table, saved = (json.loads(run(capsys, "info", name, "--json")[1]) for name in ("log.csv", "m"))
    for summary in (table, saved):
        assert (summary["users"], summary["items"], summary["interactions"]) == (20, 12, len(ROWS))
        assert summary["items_per_user"]["max"] == ROWS.user.value_counts().max()
    assert table["user_column"] == "user"
    assert (saved["recipe"], saved["settings"]["epochs"]) == ("lightgcn", 2)
    assert "LightGCN" in run(capsys, "info", "m")[1]
    Path("log.csv").write_text("user,item\nNULL,a\nNULL,b\nann,a\n")
    assert "pass --drop-users 'NULL'" in run(capsys, "info", "log.csv")[2]


def test_every_keyword_of_the_reader_is_a_flag(capsys):
    keywords = set(inspect.signature(pyg_rec.read_interactions).parameters) - {"source", "verbose"}
    assert keywords == set(inspect.signature(TableOptions).parameters)
    out = run(capsys, "info", "log.csv", "--drop-users", 1, "--drop-users", 2, "--json")[1]
    assert json.loads(out)["interactions"] == (~ROWS.user.isin([1, 2])).sum()


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        ("recomend m", 2, "recommend"),
        ("recommend", 2, "MODEL"),
        ("recommend m -k 0", 2, "-k"),
        ("recommend m --unknown guess", 2, "--unknown"),
        ("recommend absent", 1, "no model file 'absent'"),
        ("recommend log.csv", 1, "not a pyg-rec model file"),
        ("recommend m --out lists.pdf", 1, "--out must end in"),
        ("recommend m --user 1 --users log.csv", 1, "give one"),
        ("recommend m --history odd.csv", 1, "--user-column its"),
        ("recommend m --history log.csv --out log.csv", 1, "name another"),
        ("recommend m --items absent.txt", 1, "no file 'absent.txt'"),
        ("recommend m --items gone.txt", 1, "nothing could be listed"),
        ("recommend m --user-column who", 1, "--history, which is not given"),
        ("recommend m --history log.csv --time-column day", 1, "--time-column"),
        ("explain m --user 1 --item gone", 1, "'gone'"),
        ("evaluate m log.csv --quiet", 1, "nothing is left to measure"),
        ("update m log.csv", 2, "--out"),
        ("fit m", 1, "a table is needed"),
        ("fit log.csv --quiet --recipe mlp --set hidden_dims=5", 1, "--set"),
        ("fit log.csv --quiet --checkpoint log.csv", 1, "not a pyg-rec checkpoint"),
        ("info odd.csv", 1, "--user its"),
        ("info log.csv --min-interactions 99", 1, "99"),
    ],
)
def test_invalid_input_gives_a_one_line_error(command, status, advice, capsys):
    Path("gone.txt").write_text("gone\n")
    Path("odd.csv").write_text("a,b,c\n1,2,3\n")
    result = run(capsys, *command.split())
    assert result[:2] == (status, "")
    (line,) = result[2].splitlines()
    assert line.startswith("error: ")
    assert advice in line


def test_file_and_column_names_in_errors_are_not_rewritten_as_flags(capsys):
    Path("a,time=1.csv").write_text("min_rating,KCore,x user=1\n1,2,3\n")
    err = run(capsys, "info", "a,time=1.csv", "--header")[2]
    assert "Pass --user its" in err
    assert "a,time=1.csv are 0: 'min_rating', 1: 'KCore', 2: 'x user=1'" in err
    with pytest.raises(ValueError, match="Pass user= its"):
        pyg_rec.read_interactions("a,time=1.csv", header=True)


def test_a_closed_output_pipe_prints_no_error():
    command = [sys.executable, "-m", "pyg_rec", "recommend", "m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
