"""Damage to the records that a model's file keeps of how its tables were read."""

import copy
from functools import reduce
from operator import getitem

import pandas as pd
import pytest
import torch

from pyg_rec import fit, load, read_interactions
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.reading.options import check_options
from pyg_rec.serving.merging import read_new_table
from pyg_rec.storage.file import read_file, write_file

LOG = pd.DataFrame({"user": [*"aab"], "sku": ["s1", "s2", "s1"], "day": "31/01/2024"})
ITEMS = pd.DataFrame({"sku": ["s1", "s2"], "tags": ["x;y", "y"], "price": [1.5, 2]})
NEW_ITEMS = pd.DataFrame({"sku": ["s3"], "tags": ["text;y"], "price": ["3"]})


@pytest.fixture(scope="module")
def graph():
    return read_interactions(LOG, time="day", drop_items="post", items=ITEMS, verbose=False)


def paths(tree, above=()):
    for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield *above, key
        if isinstance(part, dict | list):
            yield from paths(part, (*above, key))


@pytest.mark.parametrize("value", [None, "text", -1, 1.5, [10**9], {"tags": None}, torch.zeros(1)])
def test_damaged_read_options_are_refused_or_still_read_a_new_catalogue(graph, value):
    check_options(graph.read_options)
    refusals = []
    for *above, key in paths(graph.read_options):
        damaged = copy.copy(graph)
        damaged.read_options = copy.deepcopy(graph.read_options)
        reduce(getitem, above, damaged.read_options)[key] = value
        try:
            check_options(damaged.read_options)
        except ValueError as error:
            refusals.append(str(error))
        else:
            rows = read_new_table(damaged, "item", NEW_ITEMS).rows.table.to_pylist()
            assert rows[0]["price"] == 3
            assert rows[0]["tags"] in (["text", "y"], ["text;y"])  # With its separator, or none.
    assert len(refusals) > 10
    assert all(refusal.startswith("it is damaged: its entry reading.") for refusal in refusals)


def test_a_missing_read_option_is_refused_and_an_unknown_one_is_allowed(graph):
    check_options(graph.read_options | {"added_later": [None]})
    with pytest.raises(ValueError, match=r"reading\.names is missing"):
        check_options({key: part for key, part in graph.read_options.items() if key != "names"})


@pytest.mark.parametrize(
    "role", [["price", "text"], ["tags", "vector"], ["tags", None], ["absent", "number"]]
)
def test_a_saved_feature_role_that_does_not_fit_its_column_is_refused(graph, role):
    packed = Attributes.of(graph, "item").pack() | {"roles": [role]}
    with pytest.raises(ValueError, match=f"damaged: it has no {role[1]} column '{role[0]}'"):
        Attributes.unpack(packed, torch.arange(2))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_file_with_damaged_read_options_is_refused_as_it_loads(graph, tmp_path):
    fit(graph, "popularity", progress=False).save(path := tmp_path / "model.rec")
    assert "s3" in load(path).update(items=NEW_ITEMS, progress=False).item_ids
    content = read_file(path, "model").content
    content["reading"]["tables"]["item"]["id_names"] = [7]
    write_file(tmp_path / "damaged.rec", "model", content)
    with pytest.raises(ValueError, match=r"cannot load the model .* damaged: .*id_names holds 7"):
        load(tmp_path / "damaged.rec")
