"""Texts by their meaning. The first test downloads a small model."""

import json
import sys

import pandas as pd
import pytest
import torch

import pyg_rec
from pyg_rec.baselines.content.text_model import TextModel
from pyg_rec.recipes.selection import Selection
from tests.content.catalogue import ITEMS, NEW, OLD, at_home, cells, fit, read
from tests.helpers import quiet_fit, randn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
UNHEARD = ["A pot for brewing green leaves", "Mountain bike", "String quartet", "Camping gear"]


def test_a_text_model_matches_titles_that_share_no_word(tmp_path, capfd):
    pytest.importorskip("sentence_transformers")
    graph = read({"text": [*cells("text")[:-4], *UNHEARD]})
    assert fit(graph).similar_items(NEW[-4:], 1).fallback.all()
    state = torch.get_rng_state()
    fit(graph, text_model=MINILM).save(tmp_path / "model.rec")
    assert torch.get_rng_state().equal(state)
    assert "%|" not in capfd.readouterr().err
    model = pyg_rec.load(tmp_path / "model.rec")
    assert at_home(model.similar_items(NEW[-4:], 3, among=OLD)) == 1
    assert at_home(model.recommend(range(8), 1, items=NEW[-4:])) == 1


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the text model."""
    texts = []

    def encode(_, batch):
        texts.extend(batch)
        return randn(len(batch), 8)

    monkeypatch.setattr(TextModel, "__call__", encode)
    return texts


def test_no_text_is_encoded_twice(encoded, tmp_path):
    titles = cells("text", ITEMS[:48]) * 2
    model = quiet_fit(read({"text": titles}), "content", text_model=tmp_path)
    assert len(model.history) > 1
    assert sorted(encoded) == sorted(set(titles))
    encoded.clear()
    model.save(tmp_path / "model.rec")
    rows = pd.DataFrame(
        {"item": [0, 1, 200, 201], "text": [titles[0], "changed", "new", titles[9]]}
    )
    model = pyg_rec.load(tmp_path / "model.rec").update(items=rows, progress=False)
    model.update(read(rows=pd.DataFrame({"user": [0], "item": [200]})), progress=False)
    assert sorted(encoded) == ["changed", "new"]


@pytest.mark.parametrize("fault", ["pickle", "code"])
def test_a_folder_with_a_pickle_or_code_is_refused(fault, tmp_path):
    pytest.importorskip("sentence_transformers")
    if fault == "pickle":
        (tmp_path / "2_Dense").mkdir()
        torch.save({}, tmp_path / "2_Dense" / "pytorch_model.bin")
    else:
        modules = [{"idx": 0, "name": "0", "path": "", "type": "own_layers.Layer"}]
        (tmp_path / "modules.json").write_text(json.dumps(modules))
        (tmp_path / "own_layers.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    cause = "is a pickle" if fault == "pickle" else "own_layers"
    with pytest.raises(ValueError, match=f"(?s)cannot load text_model.*{cause}"):
        fit(read({"text": cells("text")}), text_model=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_auto_reports_a_missing_text_extra_before_it_tries_any_candidate(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    monkeypatch.setattr(Selection, "consider", lambda *_: pytest.fail("a candidate was tried"))
    with pytest.raises(ImportError, match="needs the text extra"):
        quiet_fit(read({"text": cells("text")}), text_model=MINILM)
