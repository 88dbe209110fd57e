import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pyg_rec
from tests.helpers import quiet_fit
from tests.serving.shop import fitted

ROWS = pd.DataFrame({"user": [2**60 + 1, 2**60 + 1, 5, 6], "item": ["007", "=7", "007", "x"]})
GRAPH = pyg_rec.read_interactions(ROWS, verbose=False)


@pytest.mark.parametrize("recipe", ["lightgcn", "gmf"])
def test_the_dot_product_of_exported_embeddings_is_the_score(recipe, tmp_path):
    model = quiet_fit(GRAPH, recipe, epochs=3, lr=0.1)
    model.export_embeddings(tmp_path / "items")
    model.export_embeddings(tmp_path / "users", of="users")
    users = pd.read_parquet(tmp_path / "users").set_index("user").embedding
    items = pd.read_parquet(tmp_path / "items").set_index("item").embedding
    lists = model.recommend(exclude_seen=False).query("not fallback")
    products = [
        users[user] @ items[item] for user, item in zip(lists.user, lists.item, strict=True)
    ]
    np.testing.assert_allclose(products, lists.score, atol=1e-5)
    assert pq.read_schema(tmp_path / "items").metadata[b"score"] == b"dot product"


def test_exporting_the_inputs_of_a_decoder_warns_and_marks_the_file(tmp_path):
    model = quiet_fit(GRAPH, "neumf", epochs=1)
    with pytest.warns(UserWarning, match="only the inputs of its decoder"):
        model.export_embeddings(tmp_path / "items")
    table = pq.read_table(tmp_path / "items")
    assert table["embedding"].to_pylist() == model.module.encoder.item.tolist()
    assert table.schema.metadata[b"score"] == b"decoder"


@pytest.mark.parametrize("recipe", ["popularity", "ease"])
@pytest.mark.filterwarnings("ignore:there are too few")
def test_exporting_a_model_with_no_embeddings_is_an_error(recipe, tmp_path):
    with pytest.raises(ValueError, match=f"{recipe} has no embeddings"):
        quiet_fit(GRAPH, recipe).export_embeddings(tmp_path / "items")
    assert not list(tmp_path.iterdir())


def test_exporting_a_two_stage_model_warns_that_it_only_retrieves(tmp_path):
    with pytest.warns(UserWarning, match="two-stage model only retrieve candidates"):
        fitted("two-stage").export_embeddings(tmp_path / "items")
    assert pq.read_schema(tmp_path / "items").metadata[b"score"] == b"retrieval"
