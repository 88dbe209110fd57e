"""Tables in a merged graph and in a model's file."""

import pandas as pd
import pytest
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.data import IdMap
from pyg_rec.data.attributes import Attributes
from pyg_rec.nn import DotDecoder, HeteroEncoder, Model
from pyg_rec.serving.merging import merged_graph, with_tables

LOG = pd.DataFrame({"user": [*"aabbcc"], "Artikel": [*"pqpqpr"], "kind": ["buy", "view"] * 3})
ITEMS = pd.DataFrame(
    {"Artikel": [*"pqs"], "tags": ["m, z", "m", "k"], "size": [38, 40, 38], "url": "www.a.example"}
)
ROLES = {"tags": "tags", "size": "category"}


def read(log=LOG, **keywords):
    return pyg_rec.read_interactions(log, item="Artikel", verbose=False, **keywords)


@pytest.fixture
def graph():
    return read(items=ITEMS, item_features=ROLES)


def rows(graph):
    """The tags are taken from the edges, and must be those of the table."""
    table, names = Attributes.of(graph, "item").table, IdMap.of(graph, "item_tags").ids
    tags = [[] for _ in range(len(table))]
    for item, tag in graph["item", "has", "item_tags"].edge_index.t().tolist():
        tags[item].append(names[tag])
    assert [own or None for own in tags] == table["tags"].to_pylist()
    return list(zip(IdMap.of(graph, "item").ids, tags, table["size"].to_pylist(), strict=True))


BEFORE = [("p", ["m", "z"], "38"), ("q", ["m"], "40"), ("r", [], None), ("s", ["k"], "38")]


def test_new_rows_are_appended_and_known_ones_replaced(graph):
    new = pd.DataFrame({"artikel": [*"tp"], "Tags": ["a, M", "k"], "size": [42.0, None], "b": 1})
    merged = with_tables(graph, items=new)
    assert rows(merged) == [("p", ["k"], None), *BEFORE[1:], ("t", ["a", "m"], "42")]
    assert IdMap.of(merged, "item_tags").ids.tolist() == ["k", "m", "z", "a"]
    table = Attributes.of(merged, "item")
    assert table.roles == ROLES
    assert table.table["url"][0].as_py() == "www.a.example"
    assert table.table["b"].to_pylist() == [1, None, None, None, 1]
    assert rows(graph) == BEFORE


def test_a_feature_named_id_is_not_mistaken_for_the_id_column():
    graph = read(items=ITEMS.assign(id=[*"qpq"]))
    merged = with_tables(graph, items=ITEMS[:1].assign(Artikel="t", id="p"))
    assert IdMap.of(merged, "item").ids.tolist() == [*"pqrst"]


def test_a_mismatched_catalogue_gives_an_error_or_a_warning(graph):
    with pytest.raises(ValueError, match="none of the columns"):
        with_tables(graph, items=pd.DataFrame({"sku": ["t"], "colour": ["red"]}))
    with pytest.warns(UserWarning, match=r"lacks the features \['tags'\], so its 1 new items"):
        with_tables(graph, items=pd.DataFrame({"sku": ["t"], "size": [1]}))
    with pytest.warns(UserWarning, match="no row with an id to use, so no item is added"):
        assert rows(with_tables(graph, items=ITEMS[:0])) == BEFORE
    with pytest.warns(UserWarning, match="'size' was fitted as a category"):
        with_tables(graph, items=ITEMS.assign(size="38|40"))
    with pytest.warns(UserWarning, match="fitted with no table of users"):
        merged = with_tables(graph, users=pd.DataFrame({"user": ["d"], "age": [30]}))
    assert (merged["user"].num_nodes, Attributes.of(merged, "user").roles) == (4, {})
    vectors = read(items=ITEMS.assign(v=[[0.5, 1], [1, 2], [2, 3]]), item_features="v")
    with pytest.raises(ValueError, match="have 2 numbers, but the new ones have 3"):
        with_tables(vectors, items=pd.DataFrame({"sku": ["t"], "v": [[0.5, 1, 2]]}))


@pytest.mark.parametrize("events", [{}, {"event": "kind", "target": "buy"}])
def test_a_catalogue_read_with_new_interactions_is_merged(events):
    graph = read(items=ITEMS, item_features=ROLES, **events)
    log = pd.DataFrame({"user": "d", "Artikel": [*"puv"], "kind": "buy"})
    known = IdMap.of(graph, "user"), IdMap.of(graph, "item")
    bare = [*BEFORE, ("u", [], None), ("v", [], None)]
    assert rows(merged_graph(graph, *known, read(log, **events))) == bare
    table = pd.DataFrame({"sku": [*"vw"], "tags": ["z", "n"], "size": [40, 44]})
    merged = merged_graph(graph, *known, read(log, items=table, **events))
    assert rows(merged) == [*bare[:-1], ("v", ["z"], "40"), ("w", ["n"], "44")]


@pytest.mark.parametrize("recipe", ["itemknn", "lightgcn"])
def test_a_recipe_that_reads_no_features_is_unchanged_by_them(recipe):
    settings = {"epochs": 2} if recipe == "lightgcn" else {}
    plain, described = (
        pyg_rec.fit(read(items=table), recipe, progress=False, **settings).recommend()
        for table in (None, ITEMS[:2])
    )
    assert described.equals(plain)


def test_a_loaded_model_has_its_tags_and_reads_tables_as_before(graph, tmp_path):
    module = Model(HeteroEncoder(graph, [SAGEConv(4, 4)], 4), DotDecoder())
    model = pyg_rec.fit(graph, module, epochs=1, progress=False)
    model.save(tmp_path / "shop.rec")
    loaded = pyg_rec.load(tmp_path / "shop.rec")
    assert loaded.recommend().equals(model.recommend())
    assert rows(loaded._graph) == BEFORE
    new = pd.DataFrame({"Artikel": ["t"], "tags": ["a, m"], "size": [40]})
    assert rows(with_tables(loaded._graph, items=new))[-1] == ("t", ["a", "m"], "40")
    new_rows = read(LOG.assign(Artikel="t"), items=new)
    updated = loaded.update(new_rows, epochs=1, progress=False)
    assert rows(updated._graph)[-1] == ("t", ["a", "m"], "40")


def test_a_column_with_the_role_category_keeps_the_spelling_of_numbers(tmp_path):
    (path := tmp_path / "items.csv").write_text("item,size\na,2.5\nb,2.50\nc,2.5\n")
    log = pd.DataFrame({"user": [1, 2, 3], "item": [*"abc"]})
    graph = pyg_rec.read_interactions(log, items=path, item_features={"size": "category"})
    model = pyg_rec.fit(graph, "popularity", progress=False)
    lists = model.recommend("guest", max_per={"size": 1}, columns="size")
    assert sorted(lists["size"]) == ["2.5", "2.50"]
