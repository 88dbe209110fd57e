import json

import pandas as pd
import pytest

import pyg_rec
from pyg_rec.data import EDGE, IdMap, from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow
from tests.api.shop_log import CATALOGUE, CUT, PAST, ROWS, read
from tests.helpers import communities, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore:of test's")
CUTS = ["2024-02-01", CUT]
# The first row of a pair in a shuffled table may be a later one, which would only move its edge.
DISTINCT = ROWS.drop_duplicates(["user", "item"])


def backtest(graph, recipes, cuts=CUTS, **keywords):
    return pyg_rec.backtest(graph, recipes, cuts=cuts, k=5, progress=False, **keywords)


def figures(result, cut):
    return result.runs[result.runs.cut == cut].filter(like="@").iloc[0].to_dict()


@pytest.fixture(scope="module")
def result():
    return backtest(read(ROWS), {"popularity": {}, "$ease": {"recipe": "ease", "l2": 5}})


@pytest.mark.parametrize(
    ("rows", "how", "recipe"),
    [
        (DISTINCT, {}, "mf"),
        (ROWS, {"repeats": True}, "transitions"),
        # A kind of event that comes first in the alphabet, and only after the cuts.
        (
            ROWS.assign(type=ROWS.type.mask(ROWS.day > "2024-03-20", "add")),
            {"event": "type", "target": "buy"},
            "sequence",
        ),
    ],
)
def test_backtest_equals_fit_and_evaluate_on_separate_tables(rows, how, recipe):
    settings = {} if recipe == "transitions" else {"epochs": 1, "embedding_dim": 8}
    result = backtest(read(rows, **how), recipe, CUTS[::-1], seeds=iter([2]), **settings)
    for cut, end in zip(CUTS, [CUT, "2025"], strict=True):
        model = quiet_fit(read(rows[rows.day < cut], **how), recipe, seed=2, **settings)
        later = rows[(rows.day >= cut) & (rows.day < end) & (rows.type != "add")]
        expected = pyg_rec.evaluate(model, read(later, **how), 5)
        assert figures(result, cut) == pytest.approx(expected)
        segments = result.segments.loc[cut].to_numpy()
        assert segments == pytest.approx(expected.segments.to_numpy(), nan_ok=True)


def test_a_factory_is_given_no_later_row_user_or_item():
    graphs = []

    def build(graph):
        graphs.append(graph)
        return Model(Shallow(graph["user"].num_nodes, graph["item"].num_nodes, 4), DotDecoder())

    backtest(read(ROWS), build, CUT, epochs=1)
    for graph in graphs:
        assert graph[EDGE].time.max() < pd.Timestamp(CUT).timestamp()
        assert set(IdMap.of(graph, "item").ids) == set(PAST.item) < set(ROWS.item)
        assert len(graph.id_tables["user"]["offsets"]) - 1 == PAST.user.nunique()
    assert graphs


def test_later_rows_do_not_leak_into_weights_or_the_k_core():
    rows, recipe = ROWS.assign(units=1 + ROWS.index % 3), {"ease": {"l2": 5}}
    graph = read(rows, weight="units", repeats=True)
    result = backtest(graph, recipe, CUT, horizon="10 days", repeats=False, min_interactions=3)
    model = quiet_fit(read(rows[rows.day < CUT], weight="units", min_interactions=3), "ease", l2=5)
    later = read(rows[(rows.day >= CUT) & (rows.day < "2024-03-11")])
    assert figures(result, CUT) == pytest.approx(pyg_rec.evaluate(model, later, 5))
    assert result.comparisons[CUT].measured_on == "the rows from 2024-03-01 until 2024-03-11"
    with pytest.warns(UserWarning, match="the weights are left out"):
        merged = backtest(read(rows, weight="units"), recipe, CUT)
    assert figures(merged, CUT) == figures(backtest(read(rows), recipe, CUT), CUT)
    with pytest.warns(UserWarning, match="min_interactions was applied when the table was read"):
        backtest(read(rows, min_interactions=4), recipe, CUT)


@pytest.mark.parametrize("core", [None, 3])
def test_each_training_graph_has_the_whole_catalogue(core):
    rules = {"max_per": {"brand": 1}, "l2": 5}
    catalogue = CATALOGUE.sort_values("item")
    result = backtest(read(DISTINCT, items=catalogue), "ease", CUT, min_interactions=core, **rules)
    past = read(DISTINCT[DISTINCT.day < CUT], items=catalogue, min_interactions=core)
    expected = pyg_rec.evaluate("ease", read(DISTINCT[DISTINCT.day >= CUT]), 5, train=past, **rules)
    assert figures(result, CUT) == pytest.approx(expected)


def test_numeric_times_take_numeric_cuts(result):
    days = read(ROWS.assign(day=ROWS.day.dt.day_of_year))
    assert figures(backtest(days, "popularity", [32, 61], horizon=29), "32") == figures(
        result, CUTS[0]
    )


def test_plot_repr_and_json_cover_every_cut_and_segment(result, tmp_path):
    panels = {axes.get_title(): axes for axes in result.plot(tmp_path / "chart.svg").axes}
    assert list(panels) == ["known users", *result.segments.index.unique("segment")]
    ease = result.segments.xs(("tail items", "$ease"), level=("segment", "recipe"))
    assert panels["tail items"].lines[1].get_ydata().tolist() == ease["ndcg@5"].tolist()
    assert panels["known users"].lines[0].get_ydata()[1] == figures(result, CUT)["ndcg@5"]
    two = result.plot(metrics=["gini@5", "coverage@5"]).axes
    assert [axes.get_ylabel() for axes in two] == ["gini@5", "coverage@5"]
    assert {axes.get_title() for axes in two} == {"known users"}
    for row in result.differences(metrics="ndcg@5").itertuples():
        assert f"{row.cut}: {row.verdict}" in str(result)
    report = json.loads(result.to_json(), parse_constant=pytest.fail)
    assert (len(report["runs"]), len(report["segments"])) == (4, 28)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"graph": communities()}, "needs the time of each interaction"),
        ({"cuts": []}, "cuts must hold one or more dates"),
        ({"cuts": [CUT, 5]}, "cuts must hold one or more dates"),
        ({"cuts": "01/02/2024"}, "such as '2024-03-01', got '01/02/2024'"),
        ({"cuts": [CUT, "2025-01-01"]}, "2025-01-01 has nothing to test on; .* from 2024-01-0"),
        ({"cuts": "2023-01-01"}, "nothing to train on"),
        (
            {
                "graph": from_edge_index(
                    communities()[EDGE].edge_index, time=communities()[EDGE].edge_index[1]
                )
            },
            "from 0 to 59",
        ),
        ({"horizon": 7}, "such as '7 days', got 7"),
        ({"horizon": "a while"}, "such as '7 days'"),
        ({"repeats": True}, "read with repeats=True"),
        ({"min_interactions": 99}, "at the cut 2024-02-01, no interactions are left"),
        ({"protocol": "sampled"}, "takes no protocol"),
        ({"recipes": {"own": Model(Shallow(2, 2), DotDecoder())}}, "own cannot be refitted"),
        ({"recipes": {"own": quiet_fit(read(PAST), "popularity")}}, "own cannot be refitted"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(keywords, cause):
    usual = {"graph": read(ROWS), "recipes": {"mf": {"callback": pytest.fail}}}
    with pytest.raises(ValueError, match=cause):
        backtest(**usual | keywords)
