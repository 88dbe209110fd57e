"""Every public argument, against every recipe: it has its effect, or is refused or warned of.

The cases come from the registry and from the signatures, so a new recipe or argument is audited
as soon as it exists. A setting that is not a number or a flag needs a value in ``OTHER_VALUES``.
"""

import inspect
import warnings
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.nn import GraphConv, SAGEConv

import pyg_rec
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCN, Model, Shallow
from pyg_rec.recipes.registry import setting_names
from pyg_rec.sampling import NegativeSampler, SharedSampler
from tests.helpers import RECIPES, quiet_fit, random_mask, weights_for
from tests.log.logs import browsing, read

SIZE = 30, 24
PAIRS = random_mask(*SIZE, density=0.45).nonzero().T
EDGES, VAL = PAIRS[:, torch.arange(PAIRS.size(1)) % 6 > 0], from_edge_index(PAIRS[:, ::6], *SIZE)
TIMES, WEIGHTS = torch.arange(EDGES.size(1)), weights_for(EDGES) ** 4
GRAPH = from_edge_index(EDGES, *SIZE, time=TIMES)
WEIGHTED = from_edge_index(EDGES, *SIZE, time=TIMES, edge_weight=WEIGHTS)
LOG = read(browsing(30, 24), time="time", event="type", target="buy")
NEW_ROWS = from_edge_index(torch.tensor([[0, 30, 30], [3, 3, 4]]))
FLAT_METRIC = "recall@24"  # Always 1, so that patience runs out.

OTHER_VALUES = {
    "loss": lambda recipe: "binary" if recipe.loss != "binary" else "bpr",
    "sampler": lambda recipe: NegativeSampler(3) if recipe.batch_size else SharedSampler(4),
    "extra_loss": lambda _: lambda model, *_: sum(p.sum() for p in model.parameters()),
    "optimizer": lambda recipe: "sgd" if recipe.optimizer == "adam" else "adam",
    "alpha": lambda r: [0.7, 0.1, 0.1, 0.1] if hasattr(r, "num_layers") else 0.9,
    "weight_decay": lambda _: 0.5,
    "betas": lambda _: (0.1, 0.2),
    "hidden_dims": lambda _: (5,),
    "linear": lambda _: "itemknn",
    **dict.fromkeys(("epochs", "max_epochs", "pretrain_epochs", "max_length"), lambda _: 2),
    **dict.fromkeys(("patience", "num_vectors", "num_neighbors"), lambda _: 1),
    "anneal": lambda _: 1.0,
    "batch_size": lambda _: 29,
    "num_candidates": lambda _: 5,
    **dict.fromkeys(("max_memory", "time_budget"), lambda _: 1e-9),
    "recency": lambda recipe: recipe.recency is False,
}


def other_value(name, setting):
    recipe = RECIPES[name]()
    if setting in OTHER_VALUES:
        return OTHER_VALUES[setting](recipe)
    value = getattr(recipe, setting)
    if isinstance(value, bool):
        return not value
    return value + 1 if isinstance(value, int) else (value or 0.1) * 3.3


def usual_keywords(name, validated):
    """Short fits of both kinds: for a set number of epochs, and with choices left to ``val``."""
    known = setting_names(RECIPES[name]())
    if not validated:
        return {"epochs": 3} if "epochs" in known else {}
    length = {"epochs": None, "max_epochs": 4} if "max_epochs" in known else {"epochs": 3}
    return {"val": VAL, "metric": FLAT_METRIC} | (length if "epochs" in known else {})


def observed(call):
    """(what the call returned, what it warned of); or (``None``, why it was refused)."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return call(), " ".join(str(warning.message) for warning in caught)
        except (ValueError, MemoryError) as error:
            return None, str(error)


def result_of(model):
    history = model.history.drop(columns="seconds", errors="ignore")
    return model.recommend(k=5).to_csv(), history.to_csv()


@cache
def usual_model(name, validated=False):
    return observed(lambda: quiet_fit(GRAPH, name, **usual_keywords(name, validated)))[0]


@cache
def watched_fit(name):
    """The usual fit again, with a callback and a checkpoint, which must not change its result."""
    with TemporaryDirectory() as folder:
        rows, path = [], Path(folder, "fit.ckpt")
        keywords = {"seed": 0, "callback": lambda _, row: rows.append(row), "checkpoint": path}
        model, said = observed(
            partial(quiet_fit, GRAPH, name, **usual_keywords(name, False), **keywords)
        )
        return SimpleNamespace(model=model, said=said, rows=rows, wrote_checkpoint=path.exists())


def assert_used_or_warned(argument, call, usual):
    """Returns whether the argument made a difference. If not, and only then, it was warned of."""
    model, said = observed(call)
    if model is None:
        assert argument in said, "a refusal names the argument"
        return True
    is_ignored = result_of(model) == result_of(usual)
    assert is_ignored == (f"ignores {argument}" in said), said
    return not is_ignored


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (name, setting)
        for name in RECIPES
        for setting in setting_names(RECIPES[name]())
        # These need a download, a table or another setting, and have tests of their own.
        if setting not in ("text_model", "content", "sequence")
    ],
)
def test_a_setting_changes_the_fit_or_gives_a_warning(name, setting):
    def has_effect(validated):
        keywords = usual_keywords(name, validated) | {setting: other_value(name, setting)}
        fit = partial(quiet_fit, GRAPH, name, **keywords)
        return assert_used_or_warned(setting, fit, usual_model(name, validated))

    def has_effect_on_a_log():
        fit = partial(quiet_fit, LOG, name)
        return assert_used_or_warned(
            setting, partial(fit, **{setting: other_value(name, setting)}), fit()
        )

    assert has_effect(validated=False) or has_effect(validated=True) or has_effect_on_a_log()


@pytest.mark.parametrize(
    ("name", "setting", "value", "others"),
    [
        ("mf", "betas", (0.1, 0.2), {"optimizer": "sgd", "epochs": 2}),
        ("lightgcn-softmax", "anneal", 0.9, {"patience": 9, "val": VAL, "epochs": 3}),
        ("lightgcn-softmax", "val", VAL, {"popularity": 0.5, "epochs": 2}),
        ("two-stage", "sequence", True, {"epochs": 1}),
        ("two-stage", "content", False, {"epochs": 1}),
        ("two-stage", "anneal", 0.9, {"patience": 9, "epochs": 3}),
        ("graph-filter", "num_vectors", 1, {"alpha": 0, "beta": 0.1, "flatness": 2}),
        ("ease", "val", VAL, {"l2": 5}),
    ],
)
def test_an_argument_made_irrelevant_by_another_gives_a_warning(name, setting, value, others):
    with pytest.warns(UserWarning, match=f"{name} ignores {setting}, since"):
        model = quiet_fit(GRAPH, name, **others, **{setting: value})
    assert model.recommend().equals(quiet_fit(GRAPH, name, **others).recommend())


@pytest.mark.parametrize("name", RECIPES)
class TestFit:
    """A test for each argument of ``fit`` whose use depends on the recipe."""

    def used_or_warned(self, name, argument, value):
        keywords = usual_keywords(name, False) | {argument: value}
        assert_used_or_warned(
            argument, lambda: quiet_fit(GRAPH, name, **keywords), usual_model(name)
        )

    def test_graph(self, name):
        keywords = usual_keywords(name, False)
        assert_used_or_warned(
            "the interactions' weights",
            lambda: quiet_fit(WEIGHTED, name, **keywords),
            usual_model(name),
        )

    def test_val(self, name):
        self.used_or_warned(name, "val", VAL)

    def test_metric(self, name):
        self.used_or_warned(name, "metric", "mrr@2")

    def test_seed(self, name):
        again = watched_fit(name).model
        assert result_of(again) == result_of(usual_model(name))
        if again.module is not None:
            other = quiet_fit(GRAPH, name, **usual_keywords(name, False), seed=1)
            assert result_of(other) != result_of(again)

    def test_callback(self, name):
        fit = watched_fit(name)
        assert bool(fit.rows) != ("ignores callback" in fit.said)

    def test_checkpoint(self, name):
        fit = watched_fit(name)
        assert fit.wrote_checkpoint != ("ignores checkpoint" in fit.said)

    def test_progress(self, name, capsys):
        assert observed(lambda: quiet_fit(GRAPH, name, **usual_keywords(name, False)))[1] == ""
        assert capsys.readouterr() == ("", "")


def listed(frame):
    return frame.iloc[:, 1].tolist()


LIST_CALLS = {
    "recommend": lambda model, **options: model.recommend(1, **options),
    "recommend_from_history": lambda model, **options: model.recommend_from_history(
        {"guest": EDGES[1, EDGES[0] == 1]}, **options
    ),
    "similar_items": lambda model, **options: model.similar_items(1, **options),
}
UNSEEN = sorted(set(range(2, SIZE[1])) - set(EDGES[1, EDGES[0] == 1].tolist()))
# Each option's value, and what must then hold of the list.
LIST_OPTIONS = {
    "k": (3, lambda items, usual: items == usual[:3]),
    "items": (UNSEEN[:2], lambda items, usual: sorted(items) == UNSEEN[:2]),
    "among": (UNSEEN[:2], lambda items, usual: sorted(items) == UNSEEN[:2]),
    "exclude": (UNSEEN[:9], lambda items, usual: items and not set(items) & set(UNSEEN[:9])),
    "exclude_seen": (False, lambda items, usual: sorted(items) == list(range(SIZE[1]))),
    "diversity": (0.9, lambda items, usual: items != usual and sorted(items) == sorted(usual)),
    "index": ("faiss", lambda items, usual: items == usual),
    "unknown": ("error", lambda items, usual: items == usual),
    "history": ({1: UNSEEN[:2]}, lambda items, usual: set(items) == set(usual) - set(UNSEEN[:2])),
    # The model's table, if it has one, lacks this column, so both are refused.
    "max_per": ({"brand": 1}, lambda items, usual: False),
    "columns": (["brand"], lambda items, usual: False),
}


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("method", LIST_CALLS)
def test_each_option_of_recommend_and_similar_items_has_its_effect(name, method):
    pytest.importorskip("faiss")
    model, ask = usual_model(name), LIST_CALLS[method]
    usual = listed(ask(model, k=SIZE[1]))
    for option in list(inspect.signature(getattr(model, method)).parameters)[1:]:
        if option == "diversity" and name == "frequent":  # Fallbacks are never reordered.
            continue
        value, holds = LIST_OPTIONS[option]
        frame, said = observed(lambda: ask(model, **{"k": SIZE[1], option: value}))  # noqa: B023
        assert option in said if frame is None else holds(listed(frame), usual), option
    with pytest.warns(UserWarning, match="nothing is blocked, .* none of the 2 excluded items"):
        assert listed(ask(model, k=SIZE[1], exclude=["sku3", "sku4"])) == usual


@pytest.mark.parametrize("name", RECIPES)
class TestModel:
    def test_weights_in_histories_are_ignored_with_a_warning(self, name):
        with pytest.warns(UserWarning, match="the histories' weights are ignored"):
            usual_model(name).recommend_from_history(WEIGHTED)

    def test_probability_is_the_sigmoid_of_the_score_or_is_refused(self, name):
        model = usual_model(name)
        chances, said = observed(lambda: model.score(1, UNSEEN, probability=True))
        if chances is None:
            assert "probability" in said
        else:
            np.testing.assert_allclose(chances, 1 / (1 + np.exp(-model.score(1, UNSEEN))), 1e-5)

    def test_epochs_and_seed_change_an_update(self, name):
        for model in (usual_model(name), usual_model(name).then(usual_model("popularity"))):

            def updated(**keywords):
                return model.update(NEW_ROWS, progress=False, **keywords)  # noqa: B023

            longer, said = observed(lambda: updated(epochs=4))
            if longer is None:
                assert "epochs=4 does not apply" in said
                continue
            scores = [
                getattr(one, "_stages", [one])[0].score(30, UNSEEN).tobytes()
                for one in (longer, updated(), updated(epochs=4, seed=1))
            ]
            assert len(set(scores)) == 3

    def test_exported_embeddings_give_the_scores_or_come_with_a_warning(self, name, tmp_path):
        model, vectors = usual_model(name), []
        for of in ("users", "items"):
            said = observed(lambda: model.export_embeddings(tmp_path / of, of=of))[1]  # noqa: B023
            if "has no embeddings" in said:
                return
            vectors.append(np.stack(pd.read_parquet(tmp_path / of).embedding))
        is_score = np.allclose(
            vectors[1][UNSEEN] @ vectors[0][1], model.score(1, UNSEEN), atol=1e-5
        )
        assert is_score != ("gives other lists than recommend" in said)


@pytest.mark.parametrize(
    ("function", "audited"),
    [
        # Fit's others are alike for all recipes, or need a GPU or a launcher.
        (pyg_rec.fit, "recipe settings device distributed on_interrupt"),
        (pyg_rec.Recommender.score, "self users items unknown probability"),
        (pyg_rec.Recommender.update, "self new_rows items users progress epochs seed"),
    ],
)
def test_every_argument_of_fit_score_and_update_is_covered_here(function, audited):
    tested = [name.removeprefix("test_") for name in vars(TestFit)] * (function is pyg_rec.fit)
    assert set(inspect.signature(function).parameters) <= {*audited.split(), *tested}


@pytest.mark.parametrize(
    ("encoder", "is_ignored"),
    [
        (lambda: Shallow(*SIZE, 4), True),
        (lambda: LightGCN(*SIZE, 4), False),
        (lambda: HeteroEncoder(GRAPH, [SAGEConv(4, 4)], 4), True),
        (lambda: HeteroEncoder(GRAPH, [GraphConv(4, 4)], 4), False),
    ],
)
def test_a_custom_model_that_ignores_edge_weights_gives_a_warning(encoder, is_ignored):
    def fit(graph):
        torch.manual_seed(0)
        return quiet_fit(graph, Model(encoder(), DotDecoder()), epochs=1)

    weighted, said = observed(lambda: fit(WEIGHTED))
    assert (result_of(weighted) == result_of(fit(GRAPH))) == is_ignored
    assert ("ignores the interactions' weights" in said) == is_ignored


def test_equal_weights_need_no_warning():
    graph = from_edge_index(EDGES, *SIZE, edge_weight=torch.ones(GRAPH[EDGE].num_edges))
    assert observed(lambda: quiet_fit(graph, "popularity"))[1] == ""


def test_two_stage_refuses_to_give_probabilities():
    settings = {"loss": "binary", "sampler": None, "batch_size": 64, "epochs": 1}
    with pytest.raises(ValueError, match="two-stage model only order"):
        quiet_fit(GRAPH, "two-stage", **settings).score(1, 2, probability=True)


def test_exclude_seen_refuses_a_list_of_items():
    with pytest.raises(TypeError, match=r"exclude_seen must be True or False, got \[3\]"):
        usual_model("ease").recommend(1, exclude_seen=[3])


def test_a_scorer_that_cannot_move_to_the_device_gives_a_warning(monkeypatch):
    model = usual_model("popularity")
    monkeypatch.delattr("pyg_rec.scoring.dot.DotScorer.to")
    for module in ("api.fitting", "api.evaluating", "serving.recommender"):
        monkeypatch.setattr(f"pyg_rec.{module}.checked_device", torch.device)
    for call in (
        lambda: model.to("cuda"),
        lambda: quiet_fit(GRAPH, model.recipe, device="cuda"),
        lambda: pyg_rec.evaluate(model, VAL, device="cuda"),
    ):
        with pytest.warns(
            UserWarning, match="cannot score on the device 'cuda', so it stays on cpu"
        ):
            call()


def test_compare_warns_only_of_a_keyword_that_no_recipe_uses():
    test = from_edge_index((~random_mask(*SIZE, density=0.45)).nonzero().T[:, ::9], *SIZE)

    def said(recipes, **keywords):
        options = {"seeds": 1, "test": test, "progress": False}
        return observed(lambda: pyg_rec.compare(GRAPH, recipes, **options, **keywords))[1]

    shared = {"val": VAL, "metric": "mrr@5", "callback": lambda *_: None}
    assert said(["popularity", "gmf", "mf"], **shared, max_epochs=2) == ""
    assert "popularity ignores val" in said(["popularity"], val=VAL)
    assert "mf ignores patience" in said(["ease", "mf"], epochs=1, patience=3)
    assert "ease ignores callback" in said({"ease": {"callback": print}, "gmf": {"epochs": 1}})


def test_tune_warns_of_a_setting_that_no_trial_uses():
    pytest.importorskip("optuna")

    def said(space, **settings):
        options = {"trials": 1, "epochs": 1, "progress": False}
        return observed(lambda: pyg_rec.tune(GRAPH, "mf", space, **options, **settings))[1]

    assert "mf ignores max_epochs" in said({"max_epochs": (2, 5)})
    assert "mf ignores betas" in said({"lr": (0.1, 1.0)}, optimizer="sgd", betas=(0.5, 0.5))
    assert said({"optimizer": ["sgd", "adam"]}, betas=(0.5, 0.5), patience=2) == ""
