"""Run docs/research.md once, and check what it builds."""

import re
from pathlib import Path
from types import SimpleNamespace

import torch

from pyg_rec.data import EDGE
from pyg_rec.nn import LightGCN

PAGE = Path(__file__).parents[1] / "docs" / "research.md"


def run_page():
    """Return the variables that the page's code defines."""
    names = {"__name__": "__main__"}
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    for number, block in enumerate(blocks, start=1):
        if not block.startswith("# needs the dataset"):
            exec(compile(block, f"{PAGE.name}, block {number}", "exec"), names)
    return SimpleNamespace(**names)


def test_the_research_page_goes_from_a_correct_layer_to_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run_page()

    edge_index = page.train[EDGE].edge_index
    adjacency = torch.zeros(400, 300).index_put((edge_index[1], edge_index[0]), torch.ones(()))
    item_degree, user_degree = adjacency.sum(1, keepdim=True), adjacency.sum(0)
    dense = adjacency / (item_degree**0.8 * user_degree**0.2).clamp(min=1)
    x = torch.randn(300, 8), torch.randn(400, 8)
    torch.testing.assert_close(page.PowerConv(0.2)(x, edge_index), dense @ x[0])

    encoder, lightgcn = page.build(page.train, power=0.5).encoder, LightGCN(300, 400)
    lightgcn.embedding = encoder.embedding
    torch.testing.assert_close(encoder(page.train), lightgcn(page.train))

    trials = page.tuned.trials
    assert trials["ndcg@20"].nunique() == 4
    assert page.tuned.recipe.power == trials.power[trials["ndcg@20"].idxmax()]

    gains = page.result.differences("popularity", metrics="ndcg@20").set_index("recipe")
    assert gains.low["PowerGCN"] > 0.1
    mean, deviation = page.result.table.loc["PowerGCN", "ndcg@20"]
    assert deviation > 0
    for table in (page.result.to_markdown(), (tmp_path / "results.tex").read_text("utf-8")):
        assert re.search(rf"PowerGCN .*{mean:.4f}.* {deviation:.4f}", table)
