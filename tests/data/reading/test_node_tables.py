"""``items=`` and ``users=``: finding the ids, the columns' roles, and the graph that results."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import RandomLinkSplit

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE, IdMap
from pyg_rec.data.attributes import Attributes
from pyg_rec.transforms import KCore, LeaveOneOutSplit

LOG = pd.DataFrame({"user": [*"aabbcc"], "sku": ["s1", "s2", "s1", "s2", "s1", "s9"]})
CSV = """\
sku,title,brand,genres,price,added,url,ean,shop
s3,Rye bread,Mill,food,3.5,2024-03-01,https://a.example/3,4000000000031,one
s1,"Green tea, loose",Leaf,drink|hot,12,2024-01-31,https://a.example/1,4000000000017,one
s2,Plum jam,mill, food | sweet ,,,https://a.example/2,4000000000024,one
"""
ROLES = {"title": "text", "brand": "category", "genres": "tags", "price": "number", "added": "date"}
ROWS = {
    "s1": ["Green tea, loose", "Leaf", ["drink", "hot"], 12.0, datetime(2024, 1, 31)],
    "s2": ["Plum jam", "mill", ["food", "sweet"], None, None],
    "s9": [None] * 5,
    "s3": ["Rye bread", "mill", ["food"], 3.5, datetime(2024, 3, 1)],
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text(CSV)


def read(items, log=LOG, **keywords):
    return pyg_rec.read_interactions(log, items=items, verbose=False, **keywords)


def features(graph, side="item"):
    table = Attributes.of(graph, side)
    rows = table.table.select(list(table.roles)).to_pylist()
    return {i: [*row.values()] for i, row in zip(IdMap.of(graph, side).ids, rows, strict=True)}


def tag_pairs(graph, tag_type):
    pairs = graph["item", "has", tag_type].edge_index
    assert graph[tag_type, "rev_has", "item"].edge_index.equal(pairs.flip(0))
    items, tags = (IdMap.of(graph, kind).ids for kind in ("item", tag_type))
    return {(items[item], tags[tag]) for item, tag in pairs.t().tolist()}


def test_a_catalogue_gives_features_nodes_tags_and_a_report(capsys):
    graph = pyg_rec.read_interactions(LOG, items="items.csv")
    assert Attributes.of(graph, "item").roles == ROLES
    assert list(features(graph).items()) == list(ROWS.items())
    assert Attributes.of(graph, "item").column("ean")[0] == "4000000000017"
    assert graph[EDGE].edge_index.equal(read(None)[EDGE].edge_index)
    assert tag_pairs(graph, "item_brand") == {("s1", "Leaf"), ("s2", "mill"), ("s3", "mill")}
    assert tag_pairs(graph, "item_genres") == {
        (item, tag) for item, row in ROWS.items() for tag in row[2] or ()
    }
    assert capsys.readouterr().err.splitlines()[1:] == [
        "Read 3 items of items.csv, with their ids in 'sku'",
        "  features: title (text); brand (category); genres (tags); price (number); added (date)",
        "  left out of the features: url (URLs); ean (ids); shop (constant)",
        "  items in this table that have no interactions: 1",
        "  items in the log that are not in this table: 1",
        "  items that are not in the catalogue can still be recommended; if they are discontinued, "
        "take today's catalogue and pass its ids to recommend as items=",
    ]


def test_without_a_catalogue_the_graph_gets_no_extra_attributes():
    graph = read(None)
    assert (graph.node_types, graph.edge_types) == (["user", "item"], [EDGE, REV_EDGE])
    assert not {"attribute_tables", "table_row"} & set(graph.keys())
    assert set(graph.read_options) == {"arguments", "positions", "names", "width"}


def test_every_kind_of_source_gives_the_same_rows():
    frame = pd.read_csv("items.csv")
    lists = frame.assign(genres=frame.genres.str.split("|"), added=pd.to_datetime(frame.added))
    lists.to_parquet("items.parquet")
    lists.to_csv("printed.csv")
    lists.to_json("items.jsonl", orient="records", lines=True, date_format="iso")
    frame.to_csv("german.csv", sep=";", decimal=",", index=False)
    with pd.ExcelWriter("shop.xlsx") as book:
        LOG.to_excel(book, sheet_name="orders", index=False)
        frame.to_excel(book, sheet_name="products", index=False, startrow=2)
    head, first, *rest = CSV.splitlines()
    untidy = ["Products", "Exported,2024-05-01", "", head.replace("sku", "SKU"), first, "", first]
    Path("untidy.csv").write_text("\n".join([*untidy, *rest, "Total,,,,15.5", "Made by: the shop"]))
    files = ["items.parquet", "printed.csv", "items.jsonl", "german.csv", "shop.xlsx", "untidy.csv"]
    frames = [frame, lists, frame.set_index("sku"), frame.set_index("sku").rename_axis(None)]
    for source in [*files, *frames, pl.read_csv("items.csv"), pl.scan_parquet("items.parquet")]:
        assert features(read(source)) == ROWS, source


@pytest.mark.parametrize(
    ("name", "cells", "role", "first"),
    [
        ("colour", ["red", "blue", "green", None], "category", "red"),
        ("x", ["red", "blue", "red", "N/A"], "category", "red"),
        ("x", ["Nike Air | Shoes for long runs on roads and trails", "Tea"] * 2, "text", None),
        ("x", ["tea", "jam", "rye", "oat"], "text", "tea"),
        ("x", ["a|b|a", "b", "c", None], "tags", ["a", "b"]),
        ("tags", ["a, b", "b", "c", None], "tags", ["a", "b"]),
        ("tags", ["a, b|c", "b", "c", None], "tags", ["a, b", "c"]),
        ("x", ["['a', \"b's\"]", "[]", "['c']", None], "tags", ["a", "b's"]),
        ("x", [[7, 8], [8], [], None], "tags", ["7", "8"]),
        ("category_id", [7, 8, 9, None], "category", "7"),
        ("x", pd.Categorical([7, 8, 9, 7]), "category", "7"),
        ("x", ["00501", "10001", "10001", "94043"], "category", "00501"),
        ("x", [True, False, True, None], "category", "true"),
        ("x", ["sale", None, None, None], "category", "sale"),
        ("x", ["1.10", "1.1", "2.0", "1.9"], "category", "1.10"),
        ("version", ["1.10", "1.2", "2.0", "1.9"], "category", "1.10"),
        ("code", ["7.50", "7.5", "8.25", "7.5"], "category", "7.50"),
        ("x", ["2.50", "2.5", "1.99", "3"], "number", 2.5),
        ("x", ["1.10", "1.1", "1.99", "3"], "number", 1.1),
        ("price", ["1.10", "1.1", "2.0", "1.9"], "number", 1.1),
        ("year", [1995, 1996, 1995, None], "number", 1995),
        ("x", ["$1,200.50", "$3", "-", "4.25"], "number", 1200.5),
        ("x", [1.5, np.inf, 2, np.nan], "number", 1.5),
        ("x", ["1.5", "inf", "2", "-Infinity"], "number", 1.5),
        ("x", ["\uff14\uff0e\uff15", "3", "2", "1"], "number", 4.5),
        ("x", ["01/02/2024", "31/01/2024", "", "n/a"], "date", datetime(2024, 2, 1)),
        ("x", ["01-Jan-1995", "5 March 2001", None, None], "date", datetime(1995, 1, 1)),
        ("created", [1706659200, 1706659300, 1706659400, None], "date", datetime(2024, 1, 31)),
        ("added", [45322, 45323, None, None], "date", datetime(2024, 1, 31)),
        ("time", [45322, 45323, None, None], "number", 45322),
        ("x", ["cre\u0300me", "jam", "rye", "oat"], "text", "cr\xe8me"),
        ("x", [np.array([0.5, 1]), np.zeros(2), None, np.full(2, np.nan)], "vector", [0.5, 1]),
        ("x", [*torch.eye(4)], "vector", [1, 0, 0, 0]),
        ("x", ["[0.5 1. ]", "[-2.  0.]", None, None], "vector", [0.5, 1]),
        ("x", ["0.5,1.0,2.0", "0.1,0.2,0.3", None, None], "vector", [0.5, 1, 2]),
    ],
)
def test_feature_roles_are_inferred_and_values_converted(name, cells, role, first):
    graph = read(pd.DataFrame({"sku": ["s1", "s2", "s3", "s4"], name: cells}))
    assert Attributes.of(graph, "item").roles == {name: role}
    assert features(graph)["s1"] == [first or cells[0]]


def test_ids_urls_and_personal_details_are_kept_but_are_not_features():
    rows = [
        {"sku": f"s{n}", "parent_id": n, "ref": f"AB-12{n}", "image": f"{n}.jpg", "none": None}
        | {"size": {"depth": n}, "in_stock": n > 1}
        for n in (1, 2, 3)
    ]
    Path("items.json").write_text(json.dumps(rows))
    for source in ("items.json", pd.DataFrame(rows)):
        graph = read(source)
        assert Attributes.of(graph, "item").roles == {"in_stock": "category"}
        assert Attributes.of(graph, "item").table.column_names == list(rows[0])[1:]
    users = pd.DataFrame({"user": [*"abz"], "name": [*"ABZ"], "mail": ["a@b.example", None, None]})
    graph = read(None, users=users.assign(age=[30, 40, 50]))
    assert features(graph, "user") == {"a": [30], "b": [40], "c": [None], "z": [50]}


def test_features_are_chosen_or_given_roles():
    assert Attributes.of(read("items.csv", item_features=["Price", "shop"]), "item").roles == {
        "price": "number",
        "shop": "category",
    }
    graph = read("items.csv", item_features={"price": "category", "genres": "text"})
    assert features(graph)["s1"] == ["drink|hot", "12"]
    table = Attributes.of(read("items.csv", item_features=[]), "item")
    assert (table.roles, table.table.num_columns) == ({}, 8)


def test_the_id_column_is_the_one_with_the_logs_ids():
    frame = pd.DataFrame({"id": [2, 1], "Artikel": ["s1", "s2"], "title": ["Tea", "Jam"]})
    by_title = LOG.replace({"s1": "Tea", "s2": "Jam"})
    for log, keywords, column in [
        (LOG.rename(columns={"sku": "artikel"}), {"item": 1}, "Artikel"),
        (LOG, {"item_features": {"artikel": "id"}}, "Artikel"),
        (by_title, {}, "title"),
        (LOG.replace({"s1": "1", "s2": "2"}), {}, "id"),
    ]:
        report = read(frame, log, **keywords).read_report["item_table"]
        assert (report["id_column"], report["new"], report["without_row"]) == (column, 0, 1)
    Path("movies.dat").write_text("s1::Tea (1995)::Book|Game\ns2::Jam (1996)::Book\n")
    assert features(read("movies.dat"))["s2"] == ["Jam (1996)", ["Book"]]


def test_catalogue_ids_match_with_a_decimal_point_but_not_with_leading_zeros():
    log = pd.DataFrame({"user": [1, 1], "item": [7, 196]})
    Path("items.csv").write_text("item,price\n196.0,1\n196,1\n8,2\n")
    assert features(read("items.csv", log)) == {7: [None], 196: [1], 8: [2]}
    Path("items.csv").write_text("item,price\n007,1\n008,2\n")
    with pytest.warns(
        UserWarning, match="only 0 of the 2 items .* like '007', and the log's look like 7"
    ):
        assert len(features(read("items.csv", log))) == 4


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("sku,a\ns1,x\ns2,y\ns1,z\n", {}, "id 's1' is in row 2 and row 4 .* 'x' in one and 'z'"),
        ("code,title\ns1,x\n", {}, r"Pass item_features=\{'code': 'id'\}"),
        ("code,colour\ns1,x\n", {}, r"Pass item_features=\{'code': 'id'\}"),
        ("sku,a,a\ns1,x,y\n", {}, "two columns named 'a'"),
        ("sku,a\n", {}, "no row with an id"),
        ("sku,a\ns1,x\n", {"item_features": ["b"]}, "item_features='b' is not a column"),
        ("sku,a\ns1,x\n", {"item_features": {"a": "tag"}}, "did you mean 'tags'"),
        (
            "sku,a\ns1,x\n",
            {"item_features": {"a": "number"}},
            "'x' in row 2, which is not a number",
        ),
        ("sku,a\ns1,x\n", {"item_features": {"a": "vector"}}, "'x' in row 2, which is not a list"),
        ("sku,a\ns1,3\n", {"item_features": {"a": "date"}}, "'3' in row 2, which is not a date"),
        ("sku,a\ns1,x\n", {"item_features": ["sku", "a"]}, "'sku', which holds the ids"),
        ("sku,a\ns1,x\n", {"user_features": ["a"]}, "user_features needs users="),
        ("sku,a\ns1,[.1 .2]\ns2,[.1]\ns3,[.3 .4]\n", {}, "1 finite numbers in row 3, and 2"),
        ("sku,a\ns1,01/02/2024\ns2,03/04/2024\n", {}, "day_first"),
        ('sku,a\ns1,"1,250"\ns2,3\n', {}, "decimal"),
    ],
)
def test_catalogue_errors_name_the_cause(text, keywords, message):
    Path("items.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read("items.csv", **keywords)


def test_row_numbers_are_never_taken_for_ids():
    log, frame = LOG.assign(sku=[0, 1, 2, 1, 2, 3]), pd.DataFrame({"code": [1, 2, 3], "a": 1})
    for rows in (frame, frame[1:].assign(code=[3, 2]).iloc[::-1]):
        with pytest.raises(ValueError, match=r"{'code': 'id'}, or frame.rename_axis"):
            read(rows, log)
    with pytest.raises(ValueError, match="items must be a path"):
        read({"sku": ["s1"]})


@pytest.mark.parametrize("count", [4, 19])
def test_a_stray_word_among_numbers_is_a_missing_value_with_a_warning(count):
    cells = [*range(count), "call us"]
    frame = pd.DataFrame({"sku": [f"s{n}" for n in range(count + 1)], "price": cells})
    with pytest.warns(UserWarning, match=f"'call us' in row {count}, which is not a number"):
        rows = features(read(frame.assign(brand=cells)))
    assert (rows["s3"], rows[f"s{count}"]) == ([3, "3"], [None, "call us"])


def test_min_interactions_keeps_catalogue_items_and_drop_items_removes_them():
    graph = read("items.csv", min_interactions=2, drop_items="s3")
    assert features(graph) == {key: ROWS[key] for key in ("s1", "s2")}
    assert list(features(read("items.csv", min_interactions=2))) == ["s1", "s2", "s3"]
    core = KCore(min_user=1, min_item=3)(read("items.csv"))
    assert features(core) == {"s1": ROWS["s1"]}
    assert tag_pairs(core, "item_genres") == {("s1", "drink"), ("s1", "hot")}


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv((4, 4), 3)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_graph_with_a_catalogue_works_with_pyg_layers_splits_and_saving():
    frame = pd.read_csv("items.csv").rename(columns={"brand": "Brand / Größe", "genres": "类别"})
    graph = read(frame)
    assert graph.validate()
    x = {kind: torch.ones(graph[kind].num_nodes, 4) for kind in graph.node_types}
    out = to_hetero(Sage(), graph.metadata())(x, graph.edge_index_dict)
    assert {kind: len(h) for kind, h in out.items()} == {kind: len(h) for kind, h in x.items()}
    torch.save(graph.to_dict(), "graph.pt")
    saved = HeteroData.from_dict(torch.load("graph.pt", weights_only=True))
    split = RandomLinkSplit(0.2, 0.2, edge_types=EDGE, rev_edge_types=REV_EDGE)
    for part in (*split(graph), *LeaveOneOutSplit()(graph), saved):
        assert features(part) == ROWS
        assert tag_pairs(part, "item_tags") == tag_pairs(graph, "item_tags")
