import copy
import json
import statistics

import pytest
import torch

import pyg_rec
from pyg_rec import evaluate
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.data.graph import graph_size, with_labels
from pyg_rec.nn import DotDecoder, Model, Shallow
from tests.helpers import communities, planted, quiet_fit, same_weights

TRAIN, VAL, TEST = planted()


def compare(*args, **keywords):
    return pyg_rec.compare(*args, progress=False, **keywords)


@pytest.fixture(scope="module")
def result():
    recipes = {
        "pop": "popularity",
        "ease": {"l2": 5},
        "$1": {"recipe": "lightgcn", "num_layers": 1},
    }
    return compare(TRAIN, recipes, seeds=[4, 7], val=VAL, test=TEST, k=5, epochs=2, l2=0.1)


def test_a_run_equals_fit_followed_by_evaluate(result):
    runs = result.runs.set_index(["recipe", "seed"])
    lightgcn = quiet_fit(TRAIN, "lightgcn", val=VAL, seed=7, epochs=2, l2=0.1, num_layers=1)
    for label, model in (("$1", lightgcn), ("ease", quiet_fit(TRAIN, "ease", l2=5))):
        expected = evaluate(model, TEST, k=5) | {"parameters": model.num_parameters}
        assert runs.loc[label, 7].drop("seconds").to_dict() == expected


def test_the_table_and_the_json_hold_mean_and_standard_deviation(result):
    values = result.runs.query("recipe == '$1'")["ndcg@5"].tolist()
    expected = {"mean": statistics.mean(values), "std": statistics.stdev(values)}
    parsed = json.loads(result.to_json(), parse_constant=pytest.fail)
    assert list(result.table.index) == ["pop", "ease", "$1"]
    assert result.table.loc["$1", "ndcg@5"].to_dict() == pytest.approx(expected)
    assert parsed["table"]["$1"]["ndcg@5"] == pytest.approx(expected)
    assert (len(parsed["runs"]), len(parsed["history"])) == (6, 4)
    assert "{mean:.4f} ± {std:.4f}".format(**expected) in str(result)
    assert "full ranking on the given test split" in str(result)


def test_the_chart_has_a_bar_for_each_recipe_and_a_curve_for_each_run(result, tmp_path):
    bars, _, losses, validation = result.plot(tmp_path / "chart.svg").axes
    assert [bar.get_width() for bar in bars.patches] == result.table["recall@5", "mean"].tolist()
    assert len(losses.lines) == len(validation.lines) == 2
    assert "<svg" in (tmp_path / "chart.svg").read_text()
    with pytest.raises(ValueError, match="did you mean 'ndcg@5'"):
        result.plot(metrics="ndcg@50")


@pytest.mark.parametrize("protocol", ["full", "sampled"])
def test_recipes_share_each_seeds_split(protocol):
    result = compare(
        communities(), {"a": "popularity", "b": "popularity"}, seeds=2, protocol=protocol
    )
    a0, b0, a1, b1 = result.runs.filter(like="@").to_numpy().tolist()
    assert a0 == b0 != a1 == b1
    assert "random" in result.measured_on


def test_one_seed_on_an_ordered_graph_holds_out_the_latest_and_has_no_std():
    graph = from_edge_index(communities()[EDGE].edge_index, ordered=True)
    result = compare(graph, "itemknn", seeds=1, protocol="sampled")
    assert "the latest interaction of each user; one seed" in str(result)
    assert "std" not in json.loads(result.to_json())["table"]["itemknn"]["hit_ratio@10"]
    assert len(result.plot().axes) == 2


@pytest.mark.parametrize("as_recipe", [False, True])
def test_a_custom_model_is_copied_and_reset_for_each_seed(as_recipe):
    model = Model(Shallow(90, 60, 4), DotDecoder())
    entry = quiet_fit(TRAIN, model, epochs=1).recipe if as_recipe else model
    before, state = copy.deepcopy(model), torch.get_rng_state()
    both, alone = (
        compare(TRAIN, {"mine": entry}, seeds=seeds, test=TEST, epochs=1).history.loss.tolist()
        for seeds in ([0, 1], [1])
    )
    assert both[0] != both[1] == alone[0]
    assert same_weights(model, before)
    assert torch.get_rng_state().equal(state)


def test_ctrl_c_raises_instead_of_reporting_a_partial_run():
    def interrupt(_, row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(TRAIN, ["mf"], seeds=1, test=TEST, epochs=3, callback=interrupt)


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"recipes": []}, ValueError, "empty"),
        ({"recipes": ["mf", "eas"]}, ValueError, "did you mean 'ease'"),
        ({"recipes": {"mf": {}, "gmf": {"lr": -1}}}, ValueError, "lr"),
        ({"recipes": {"mf": {}, "gmf": {"metric": "auc@1"}}}, ValueError, "unknown metric"),
        ({"recipes": [Model(Shallow(90, 60), DotDecoder())]}, TypeError, "label"),
        ({"epoch": 1}, ValueError, "did you mean 'epochs'"),
        ({"recipes": ["mf", "ease"], "l2": 1}, ValueError, "one thing to ease and another to mf"),
        ({"recipes": ["lightgcn", "graph-filter"], "alpha": 1}, ValueError, "alpha means one"),
        ({"seed": 1}, ValueError, "did you mean 'seeds'"),
        ({"seeds": 0}, ValueError, "seeds"),
        ({"seeds": [0, -1]}, ValueError, "seeds"),
        ({"k": 0}, ValueError, "k must be"),
        ({"protocol": "loo"}, ValueError, "protocol"),
        ({"val": VAL}, ValueError, "pass test too"),
        ({"test": "test.csv"}, TypeError, "test must be a HeteroData"),
        ({"test": TRAIN}, ValueError, "nothing is left to measure"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(keywords, error, cause):
    def never(*_):
        pytest.fail("training began")

    with pytest.raises(error, match=cause):
        compare(TRAIN, **{"recipes": ["mf"], "callback": never} | keywords)


@pytest.mark.parametrize("protocol", ["full", "sampled"])
def test_separate_val_and_test_tables_give_the_metrics_of_split_graphs(protocol):
    tables = [from_edge_index(part[EDGE].edge_label_index, 90, 60) for part in (VAL, TEST)]
    split, apart = (
        compare(TRAIN, ["ease"], val=val, test=test, seeds=1, k=2, protocol=protocol).runs
        for val, test in ((VAL, TEST), tables)
    )
    assert apart.drop(columns="seconds").equals(split.drop(columns="seconds"))


def test_a_separate_val_table_is_excluded_from_the_test_ranking():
    train, val, test = planted()
    table = from_edge_index(val[EDGE].edge_label_index, *graph_size(train))
    bare = with_labels(train, test[EDGE].edge_label_index)
    expected, result = (
        pyg_rec.compare(train, ["ease"], seeds=1, progress=False, **parts).runs["ndcg@20"]
        for parts in ({"val": val, "test": test}, {"val": table, "test": bare})
    )
    assert result.equals(expected)
