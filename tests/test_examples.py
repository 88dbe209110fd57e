import runpy
from pathlib import Path

import pandas as pd
import pytest
import torch

from pyg_rec.nn import LightGCN

EXAMPLES = Path(__file__).parents[1] / "examples"
# The demo takes a minute, and `make demo` runs it.
TESTED_APART = {"demo", "ncf_models", "shop_data", "simgcl"}
SHORT = sorted({path.stem for path in EXAMPLES.glob("*.py")} - TESTED_APART)


@pytest.fixture
def run(tmp_path, monkeypatch, own_registry):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("name", SHORT)
def test_an_example_learns(name, run):
    assert run(name)["metrics"]["recall@20"] > 0.4  # Chance is 0.05.


def test_the_ncf_models_beat_popularity_and_are_charted(run, tmp_path):
    hits = run("ncf_models")["result"].table["hit_ratio@10", "mean"]
    assert (hits.drop("popularity") > hits["popularity"] + 0.1).all()
    assert (tmp_path / "ncf_models.png").read_bytes().startswith(b"\x89PNG")


def test_simgcl_is_lightgcn_without_layer_zero_and_its_contrast_is_trained_on(run):
    example = run("simgcl")
    graph, encoder = example["graph"], example["build"](example["graph"]).encoder
    plain = LightGCN(300, 400, 32, num_layers=2, alpha=[0, 0.5, 0.5])
    plain.embedding = encoder.embedding
    torch.testing.assert_close(encoder(graph), plain(graph))

    recall = example["result"].runs.pivot(index="seed", columns="recipe", values="recall@20")
    assert recall.shape == (3, 2)
    assert (recall > 0.4).all(axis=None)
    assert (recall["simgcl"] != recall["without contrast"]).all()


def test_the_example_shop_is_reproducible_and_its_files_do_not_leak_the_future(run, tmp_path):
    def written():
        run("shop_data")
        return {file.stem: file.read_bytes() for file in (tmp_path / "shop").iterdir()}

    first = written()
    assert written() == first
    shop = {name: pd.read_csv(tmp_path / "shop" / f"{name}.csv") for name in first}
    past, last_week, today = shop["events"], shop["last-week"], shop["today"]
    assert past.time.max() < last_week.time.min() < last_week.time.max() < today.time.min()
    purchases = past[past.event == "purchase"]
    assert set(past.event) == {"view", "cart", "purchase"}
    assert purchases.duplicated(["customer", "sku"]).mean() > 0.2
    assert set(shop["current"].sku) <= set(purchases.sku)
    assert set(past.sku) < {*past.sku, *last_week.sku, *today.sku} <= set(shop["products"].sku)
    assert set(shop["new-products"].sku).isdisjoint(shop["products"].sku)
