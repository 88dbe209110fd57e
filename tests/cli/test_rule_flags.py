"""The rules of lists on the command line give what the same arguments give in Python."""

import io
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.cli import lists
from tests.cli.shell import run
from tests.helpers import quiet_fit, random_mask

pytestmark = pytest.mark.filterwarnings("default::UserWarning")

ITEMS = [f"i{n}" for n in range(12)]
ROWS = pd.DataFrame(
    [(user, ITEMS[item]) for user, item in random_mask(20, 12).nonzero().tolist()],
    columns=["who", "what"],
)
CATALOGUE = pd.DataFrame(
    {
        "what": ITEMS,
        "title": ["=1+1", None, *(f"Title, no. {n}" for n in range(10))],
        "brand": ["a", "b", "c"] * 4,
        "added": pd.date_range("2024-01-01", periods=12, tz="UTC"),
    }
)


@pytest.fixture(scope="module")
def fitted():
    graph = pyg_rec.read_interactions(ROWS, user="who", item="what", items=CATALOGUE)
    return quiet_fit(graph, "ease", l2=1)


@pytest.fixture(autouse=True)
def model(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lists, "BLOCK_ROWS", 30)
    fitted.save("m")
    return fitted


def printed(capsys, command, expected):
    """Check the output, and return the warnings."""
    status, out, err = run(capsys, *command.split(), "--raw-ids")
    assert status == 0, err
    assert_frame_equal(pd.read_csv(io.StringIO(out), dtype=expected.dtypes.to_dict()), expected)
    return err


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("user,item\n3,i1\n19,i2\n3,i4\n", ""),
        ("Sent last week\n\nSKU;Date;Customer ID\ni1;x;3\n;;\ni2;x;19\ni4;x;3\n", ""),
        ("user,item,isbn\n3,i1,9\n19,i2,9\n3,i4,9\n", ""),
        ("what,who\ni1,3\ni2,19\ni4,3\n", ""),
        ("a,b\ni1,3\ni2,19\ni4,3\n", "--user-column b --item-column a"),
    ],
)
def test_an_exclude_file_with_a_user_column_blocks_items_per_user(text, flags, model, capsys):
    Path("sent.csv").write_text(text)
    expected = model.recommend(exclude={3: ["i1", "i4"], 19: ["i2"]}, exclude_seen=False)
    command = f"recommend m --include-seen --exclude sent.csv {flags}"
    assert printed(capsys, command, expected) == ""


def test_shared_and_per_user_block_lists_combine_with_candidates_and_caps(model, capsys):
    own = {3: ITEMS, 17: ITEMS[:9]}
    pd.Series(own, name="sku").rename_axis("user").explode().to_csv("own.csv")
    Path("sent.csv").write_text("user,item\n3,i1\n")
    Path("recalled.txt").write_text("i2\ni5\n")
    blocked = {3: ["i1", "i2", "i5"], 17: ["i2", "i5"]}
    rules = {"exclude": blocked, "max_per": {"brand": 1}, "columns": ["title", "brand"]}
    flags = "--exclude sent.csv --exclude recalled.txt --max-per Brand=1 --columns title,brand"
    err = printed(
        capsys, f"recommend m --items own.csv {flags}", model.recommend(items=own, **rules)
    )
    assert "18 of the 20 users" in err
    printed(capsys, f"recommend m --user 3 {flags}", model.recommend(3, **rules))


@pytest.mark.parametrize("header", ["", "Customer\n", "who\n"])
def test_a_users_file_keeps_its_order_and_gives_ids_of_one_type(header, model, capsys):
    Path("segment.txt").write_text(header + "9\n2\n\n9\n4\n5\nguest\n")
    run(capsys, "recommend", "m", "--users", "segment.txt", "--out", "lists.parquet")
    expected = model.recommend(["9", "2", "4", "5", "guest"])
    assert_frame_equal(pd.read_parquet("lists.parquet").astype(expected.dtypes), expected)


def test_a_history_is_added_to_the_past_of_the_users_who_are_named(model, capsys):
    Path("live.csv").write_text("user,item\n3,i1\nguest,i2\n3,i7\n")
    history = {3: ["i1", "i7"], "guest": ["i2"]}
    expected = model.recommend([3, "guest"], history=history)
    printed(capsys, "recommend m --history live.csv --users live.csv", expected)
    expected = model.recommend([4, 5, 6, 3], history=history)
    printed(capsys, "recommend m --history live.csv --user 4 --user 5 --user 6 --user 3", expected)


def test_titles_stay_text_in_a_spreadsheet(capsys):
    flags = "--user", 3, "--include-seen", "-k", 12, "--columns", "title,added"
    assert ",'=1+1," in run(capsys, "recommend", "m", *flags)[1]
    assert run(capsys, "recommend", "m", *flags, "--out", "lists.xlsx")[0] == 0
    rows = {row[1].value: row[5:] for row in openpyxl.load_workbook("lists.xlsx").active.rows}
    assert (rows["i0"][0].value, rows["i0"][0].data_type) == ("=1+1", "s")
    assert (rows["i1"][0].value, rows["i1"][1].value[:10]) == (None, "2024-01-02")


def test_similar_explain_and_audience_print_what_python_returns(model, capsys):
    printed(capsys, "similar m --columns title", model.similar_items(columns="title"))
    printed(
        capsys,
        "explain m --user 3 --item i1 --columns title",
        model.explain(3, "i1", columns="title"),
    )
    Path("new.txt").write_text("i3\ni1\ni8\n")
    Path("opted-out.csv").write_text("customer,date\n3,x\n4,y\n")
    expected = model.audience(["i3", "i1", "i8"], 15, exclude=[3, 4])
    printed(capsys, "audience m --items new.txt -k 15 --exclude opted-out.csv", expected)


@pytest.mark.parametrize(
    ("command", "text", "status", "advice"),
    [
        ("recommend m --max-per brand", "", 1, "as in brand=2"),
        ("recommend m --max-per maker=2", "", 1, "--max-per, 'maker'; the choices"),
        ("recommend m --users f.csv", "a,b\n1,2\n", 1, "a column named 'user'"),
        ("recommend m --users f.csv", "", 0, "f.csv has no users"),
        ("recommend m --users f.csv --out f.csv", "", 1, "name another"),
        ("recommend m --items f.csv", "buyer,sku\nann,i1\n", 1, "column 'buyer' of f.csv"),
        ("recommend m --exclude f.csv", "buyer,sku\nann,i1\n", 0, "nothing is blocked"),
        ("recommend m --exclude f.csv", "kunde,sku\n1,i1\n2,i1\n", 0, "blocked for everyone"),
        ("recommend m --exclude f.csv", "user,item\n", 0, ""),
        ("audience m", "", 1, "--item or --items"),
        ("audience m --item gone", "", 1, "'gone'"),
        ("audience m --item i1 --columns city", "", 1, "give one as --users"),
    ],
)
def test_a_bad_filter_file_or_flag_gives_a_one_line_error_or_warning(
    command, text, status, advice, capsys
):
    Path("f.csv").write_text(text)
    result = run(capsys, *command.split())
    assert (result[0], len(result[2].splitlines())) == (status, bool(advice))
    assert advice in result[2]


def test_among_and_items_name_the_same_allow_list(model, capsys):
    Path("stock.txt").write_text("i1\ni2\n")
    for flag in ("--among", "--items"):
        printed(capsys, f"recommend m {flag} stock.txt", model.recommend(items=["i1", "i2"]))
    status, _, err = run(capsys, "recommend", "m", "--among", "stock.txt", "--items", "stock.txt")
    assert status == 1
    assert "give one of them" in err


def test_history_alone_warns_if_it_ignores_a_known_users_past(capsys):
    own = ROWS[ROWS.who == 3]
    own.to_csv("whole.csv", index=False)
    pd.concat([own.assign(who=999), own[:1]]).to_csv("part.csv", index=False)
    err = run(capsys, "recommend", "m", "--history", "part.csv")[2]
    assert "of 1 of the 2 users in part.csv, such as '3'," in err
    assert "--users 'part.csv'" in err
    for flags in ("whole.csv", "part.csv --users part.csv"):
        status, _, err = run(capsys, "recommend", "m", "--history", *flags.split())
        assert status == 0
        assert "earlier interactions" not in err


def test_a_column_name_is_not_written_as_a_formula(model, capsys):
    model.update(items=CATALOGUE.assign(**{"=x": "k"})).save("m")
    command = "recommend", "m", "--user", "3", "--columns", "=x"
    assert run(capsys, *command)[1].splitlines()[0].endswith(",'=x")
    assert run(capsys, *command, "--raw-ids")[1].splitlines()[0].endswith(",=x")
    run(capsys, *command, "--out", "lists.xlsx")
    header = openpyxl.load_workbook("lists.xlsx").active["F1"]
    assert (header.value, header.data_type) == ("=x", "s")
