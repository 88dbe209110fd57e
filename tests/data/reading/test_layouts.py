"""Tables with several interactions a row, and the warnings when one is read as a long table."""

import csv
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_rec import read_interactions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HISTORIES = "1\tU1\t11/13/2019 9:05:58 AM\tN1 N2 N3\n2\tU2\t11/14/2019 6:11:30 PM\tN2 N3\n"
WIDE = "user,jazz,folk,soul\nu1,1,0,1\nu2,0,1,1\nu3,1,1,0\n"
WIDE_PAIRS = [("u1", "jazz"), ("u1", "soul"), ("u2", "folk"), ("u2", "soul")]
WIDE_PAIRS += [("u3", "jazz"), ("u3", "folk")]
BASKETS = "tea,jam,rye\njam,oat\ntea\nrye,tea,oat\n"
BASKET_PAIRS = [(n, i) for n, line in enumerate(BASKETS.split(), 1) for i in line.split(",")]
LISTS = st.lists(
    st.lists(st.sampled_from(["007", "7", "NA", "a b", "é"]), unique=True, max_size=4),
    min_size=3,
    max_size=12,
).map(lambda lists: [["x1", "x2"], *lists])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


@settings(max_examples=8)  # Each example writes six files and reads twelve sources.
@given(LISTS)
def test_every_layout_gives_the_pairs_that_pandas_explodes(edges, folder, lists):
    frame = pd.DataFrame({"user": [f"u{n}" for n in range(len(lists))], "item": lists})
    long = frame.explode("item").dropna()
    expected = list(long.itertuples(index=False, name=None))

    frame.to_parquet(folder / "a.parquet")
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    frame.to_csv(folder / "printed.csv", index=False)
    frame.assign(item=frame["item"].map("|".join)).to_csv(folder / "joined.csv", index=False)
    rows = [[user, *items] for user, items in zip(frame.user, lists, strict=True)]
    csv.writer(text := io.StringIO()).writerows(rows)
    (folder / "baskets.csv").write_text(text.getvalue(), "utf-8")
    for source, options in [
        (frame, {}),
        (pl.from_pandas(frame).lazy(), {}),
        (folder / "a.parquet", {}),
        (folder / "a.jsonl", {}),
        (folder / "printed.csv", {"item_separator": ","}),
        (folder / "joined.csv", {"item_separator": "|"}),
        (folder / "baskets.csv", {"layout": "baskets", "user": 0}),
        (pd.DataFrame(map(pd.Series, rows)), {"layout": "baskets", "user": 0}),
    ]:
        assert edges(source, **options) == expected

    wide = pd.crosstab(long.user.to_numpy(), long["item"].to_numpy()).rename_axis("user")
    wide.to_csv(folder / "wide.csv")
    for source in (wide, wide > 0, wide.where(wide > 0), folder / "wide.csv"):
        assert sorted(edges(source, layout="wide")) == sorted(expected)


def test_items_in_one_cell_share_their_rows_time(write, edges):
    found = edges(write(HISTORIES), user=1, item=3, time=2, item_separator=" ")
    assert found == [
        *[("U1", item, 1573635958) for item in ("N1", "N2", "N3")],
        *[("U2", item, 1573755090) for item in ("N2", "N3")],
    ]


def test_lists_of_times_and_weights_go_with_their_items(write, edges):
    rows = [{"user": "a", "item": [7, "x"], "n": [2, 3]}, {"user": "b", "item": "x", "n": 4}]
    path = write("\n".join(map(json.dumps, rows)), "log.jsonl")
    assert edges(path, weight="n") == [("a", "7", 2), ("a", "x", 3), ("b", "x", 4)]
    frame = pd.DataFrame({"user": [1, 2], "item": [[5, 6], [7, 8]], "n": [[1, 1], [1]]})
    with pytest.raises(ValueError, match=r"row 1 .* one weight for each of its items"):
        edges(frame, weight="n")


def test_an_error_names_the_row_of_the_file(write, edges):
    with pytest.raises(ValueError, match="holds '-1' in row 3"):
        edges(write("user,item,n\na,x y z,1\nb,x,-1\n"), item_separator=" ", weight="n")


@pytest.mark.parametrize(
    "content",
    [
        WIDE,
        WIDE.replace("user", ""),
        "Who likes what\n\n" + WIDE.replace("user", "name").replace(",", ";"),
        WIDE.replace("0", ""),
        WIDE.replace(",1", ",TRUE").replace("0", "FALSE"),
        WIDE.replace(",1", ",x").replace("0", "NA"),
    ],
)
def test_wide_tables_in_any_spelling_give_the_same_pairs(write, edges, content):
    assert edges(write(content), layout="wide") == WIDE_PAIRS


def test_the_cells_of_a_wide_table_are_ratings_or_weights(write, edges):
    path = write("user;10;20\na;4,5;2\nb;;5\n")
    found = edges(path, layout="wide", weight="value", min_rating=3)
    assert found == [("a", "10", 4.5), ("b", "20", 5)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (WIDE, {"item": 1}, "leave out item="),
        (WIDE, {"weight": "jazz"}, "weight='value'"),
        ("user,city,jazz\nu1,Oslo,1\n", {}, "'city' .* holds 'Oslo'"),
        ("user,jazz\nu1,-1\n", {}, "min_rating="),
        ("jazz,folk\n1,0\n1,1\n", {}, "which column is the user"),
    ],
)
def test_the_wide_layout_refuses_tables_and_arguments_that_do_not_fit(
    write, edges, content, options, message
):
    with pytest.raises(ValueError, match=message):
        edges(write(content), layout="wide", **options)


@pytest.mark.parametrize(
    "content",
    [
        BASKETS,
        BASKETS.replace(",", " "),
        BASKETS.replace(",", ", ").replace("\n", ",\r\n"),
        "tea,jam,rye\njam,oat,\ntea,,\nrye,tea,oat\n",
        "Item 1,Item 2,Item 3\n" + BASKETS,
    ],
)
def test_each_basket_is_a_user(write, edges, content):
    assert edges(write(content), layout="baskets") == BASKET_PAIRS


def test_baskets_are_read_from_a_workbook_or_from_one_column(tmp_path, edges):
    lists = [line.split(",") for line in BASKETS.split()]
    pd.DataFrame(map(pd.Series, lists)).to_excel(tmp_path / "b.xlsx", header=False, index=False)
    assert edges(tmp_path / "b.xlsx", layout="baskets") == BASKET_PAIRS
    assert edges(pd.DataFrame({"cart": lists}), layout="baskets", item="cart") == BASKET_PAIRS
    joined = pd.DataFrame({"cart": BASKETS.split()})
    assert edges(joined, layout="baskets", item_separator=",") == BASKET_PAIRS


def test_a_long_basket_far_down_the_file_keeps_all_its_items(write, edges):
    path = write("a,b\n" * 300 + ",".join(f"i{n}" for n in range(20_000)))
    assert len(edges(path, layout="baskets")) == 20_600


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        (HISTORIES, {"user": 1, "item": 3}, "item_separator=' '"),
        ("user,item\na,tea|jam\nb,jam\nc,rye|tea|oat\n", {}, r"item_separator='\|'"),
        (WIDE, {"item": 1}, "layout='wide'"),
        (BASKETS, {"user": 0, "item": 1}, "layout='baskets'"),
    ],
)
def test_a_misread_layout_is_warned_of(write, content, options, advice):
    with pytest.warns(UserWarning, match=advice):
        graph = read_interactions(write(content), **options)
    assert len(graph.read_report["warnings"]) == 1


@pytest.mark.parametrize(
    "items",
    [
        ["The Thing", "The Third Man", "Heat 2"],
        ["Matrix, The", "Thing, The", "Heat", "Alien", "Up"],
        ["Low|Words", "Low|Fear", "Can|Spoon"],
        np.arange(3),
    ],
)
def test_ordinary_items_are_not_taken_for_lists(edges, items):
    frame = pd.DataFrame({"user": range(len(items)), "item": items, "n": 1})
    assert len(edges(frame)) == len(items)
