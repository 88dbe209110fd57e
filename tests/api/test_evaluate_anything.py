"""Tables of lists, recipes, the options of ``recommend``, and segments."""

import pandas as pd
import pytest
import torch

import pyg_rec
from pyg_rec import evaluate
from pyg_rec.nn import DotDecoder, Model, Shallow
from pyg_rec.recipes import BaseScorer, SolvedRecipe
from pyg_rec.transforms import ColdStartSplit, TimeSplit
from tests.api.shop_log import (
    CATALOGUE,
    CUT,
    FUTURE,
    PAST,
    ROWS,
    by_hand,
    known_part,
    read,
    sets_of,
    unseen,
)
from tests.helpers import TableScorer, communities, dense_graph, planted, quiet_fit
from tests.log.logs import table_of

pytestmark = pytest.mark.filterwarnings("ignore:of test's")
TRAIN, TEST, USERS = read(PAST), read(FUTURE), ROWS.user.unique()
SOME_ITEMS, SENT = [f"i{n}" for n in range(0, 40, 3)], FUTURE[::3][["user", "item"]]


@pytest.fixture(scope="module")
def model():
    return quiet_fit(TRAIN, "ease", l2=5)


def figures(metrics, k=5):
    return pytest.approx((metrics.users, metrics[f"recall@{k}"], metrics[f"ndcg@{k}"]))


def segments_by_hand(truth, past=PAST, active=None):
    pairs = past.drop_duplicates(["user", "item"])
    active = set(past.user) if active is None else active
    heavy, head = (
        set(counts.index[counts > sorted(counts)[::-1][len(counts) // 5]])
        for counts in (
            pairs.user.value_counts().reindex(list(active), fill_value=0),
            pairs.item.value_counts(),
        )
    )
    users = {"all": set(truth), "new": set(truth) - active, "light": active - heavy, "heavy": heavy}
    items = {"head": head, "tail": set(past.item) - head, "new": set(ROWS.item) - set(past.item)}
    return {
        f"{name} users": {user: truth[user] for user in some & set(truth)}
        for name, some in users.items()
    } | {
        f"{name} items": {u: own & some for u, own in truth.items()} for name, some in items.items()
    }


def assert_segments(metrics, lists, expected):
    assert list(metrics.segments.index) == list(expected)
    for name, truth in expected.items():
        row = metrics.segments.loc[name]
        assert by_hand(lists, truth, 5) == figures(row), name
        assert row.pairs == sum(map(len, truth.values())) > 0


def test_segments_hold_every_pair_and_new_users_get_their_served_lists(model):
    metrics, lists = evaluate(model, TEST, 5), model.recommend(USERS, 5)
    assert by_hand(lists, known_part(unseen()), 5) == figures(metrics)
    assert_segments(metrics, lists, segments_by_hand(unseen()))
    assert f"new users: recall@5 {metrics.segments.loc['new users', 'recall@5']:.4f}" in repr(
        metrics
    )


def test_a_split_of_one_graph_has_the_same_segments():
    train, _, test = TimeSplit(val=0, test=CUT)(read(ROWS))
    model = quiet_fit(train, "ease", l2=5)
    lists, metrics = model.recommend(k=5), evaluate(model, test, 5)
    assert_segments(metrics, lists, segments_by_hand(unseen()))
    of_table = evaluate(lists, test, 5)
    assert of_table == metrics
    assert of_table.segments.equals(metrics.segments)


@pytest.mark.parametrize("repeats", [False, True])
def test_segments_count_target_events_and_a_view_makes_a_user_known(repeats):
    how = {"event": "type", "target": "buy", "repeats": repeats}
    model = quiet_fit(read(PAST, **how), "frequent")
    bought, later = (rows[rows.type == "buy"] for rows in (PAST, FUTURE))
    truth = sets_of(later) if repeats else unseen(later, bought)
    lists, metrics = model.recommend(USERS, 5), evaluate(model, read(FUTURE, **how), 5)
    assert_segments(metrics, lists, segments_by_hand(truth, bought, set(PAST.user)))
    assert evaluate(lists, read(FUTURE, **how), 5, train=read(PAST, **how)) == metrics


def test_a_test_set_of_only_new_users_gives_their_metrics(model):
    newcomers = FUTURE[~FUTURE.user.isin(PAST.user)]
    with pytest.warns(UserWarning, match="the figures are those of its .* new users"):
        metrics, rows = (evaluate(model, read(newcomers), 5, per_user=p) for p in (False, True))
    assert by_hand(model.recommend(USERS, 5), sets_of(newcomers), 5) == figures(metrics)
    assert set(rows.index) == set(newcomers.user)
    with pytest.raises(ValueError, match="nothing is left to measure"):
        evaluate(model, read(newcomers.assign(item="other")))


def test_ideal_dcg_counts_new_items_when_k_exceeds_the_catalogue():
    past, future = [("a", "x", 0), ("b", "y", 0)], [("a", item, 1) for item in "ypqr"]
    train, test = (read(pd.DataFrame(r, columns=["user", "item", "day"])) for r in (past, future))
    model = quiet_fit(train, "popularity")
    row = evaluate(model, test, 5).segments.loc["all users"]
    assert by_hand(model.recommend(), {"a": set("ypqr")}, 5) == figures(row)


@pytest.mark.parametrize(
    "options",
    [
        {"items": SOME_ITEMS},
        {"exclude": SENT},
        {"history": {"u3": ["i0", "i4"], "u119": ["i3"]}},
        {"exclude": ["i0", "i1", "i6"], "diversity": 0.5},
        {"exclude_seen": False},
        {"unknown": "skip"},
    ],
)
def test_options_measure_what_recommend_gives(model, options):
    metrics, lists = evaluate(model, TEST, 5, **options), model.recommend(USERS, 5, **options)
    assert by_hand(lists, known_part(unseen()), 5) == figures(metrics)
    assert_segments(metrics, lists, segments_by_hand(unseen()))
    assert not metrics.segments.equals(evaluate(model, TEST, 5).segments)


def test_max_per_is_applied_to_the_measured_lists():
    model, cap = quiet_fit(read(PAST, items=CATALOGUE), "ease", l2=5), {"brand": 1}
    metrics, lists = evaluate(model, TEST, 5, max_per=cap), model.recommend(USERS, 5, max_per=cap)
    assert_segments(metrics, lists, segments_by_hand(unseen()))
    assert metrics["recall@5"] < evaluate(model, TEST, 5)["recall@5"]


def test_a_user_with_no_list_scores_zero_and_is_counted(model):
    lists = model.recommend(USERS[::2], 5)
    lists.loc[lists["rank"] == 1, "item"] = "sold elsewhere"
    with pytest.warns(UserWarning, match="no list for .* and they score 0"):
        metrics = evaluate(lists, TEST, 5)
    assert by_hand(lists, sets_of(FUTURE), 5) == figures(metrics)
    assert metrics.segments.without_list.to_dict() == {
        "all users": len(set(FUTURE.user) - set(USERS[::2]))
    }
    assert "coverage@5" not in metrics


@pytest.mark.parametrize("form", ["score", "from zero", "semicolons", "parquet", "own names"])
def test_tables_of_recommendations_are_read_in_common_formats(form, model, tmp_path):
    clean, test, file = (
        model.recommend(USERS, 5)[["user", "item", "rank"]],
        TEST,
        tmp_path / "lists",
    )
    lists = clean.sample(frac=1, random_state=0)
    if form == "score":
        lists = lists.assign(score=1 / lists.pop("rank"))
    elif form == "from zero":
        lists = lists.assign(rank=(lists["rank"] - 1) * 10).rename(columns={"rank": "Position"})
    elif form == "semicolons":
        lists = lists.assign(rank=1.5 - lists["rank"]).set_axis(
            ["Customer ID", "SKU", "Score"], axis=1
        )
        file.write_text(
            "Lists of May\n\n" + lists.to_csv(sep=";", decimal=",", index=False) + ";;\n"
        )
    elif form == "parquet":
        lists.to_parquet(file)
    else:
        lists, future = (rows.rename(columns={"user": "who"}) for rows in (lists, FUTURE))
        test = read(future, user="who")
    metrics = evaluate(file if file.exists() else lists, test, 5)
    assert by_hand(clean, sets_of(FUTURE), 5) == figures(metrics)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda lists: pd.concat([lists, lists.assign(rank=9)]), "repeat an item"),
        (lambda lists: lists.assign(rank=1), "two items with the same rank"),
        (lambda lists: lists[lists["rank"] < 4], "at most 3 items .* pass k=3"),
        (lambda lists: lists.assign(user=lists.user.str.upper()), "its own users look like 'U"),
        (
            lambda lists: lists.assign(item=lists.item.str.upper()),
            "none of the items in the table is in",
        ),
    ],
)
def test_a_suspicious_table_is_measured_with_a_warning(change, words, model):
    lists = change(model.recommend(USERS, 5))
    with pytest.warns(UserWarning, match=words):
        metrics = evaluate(lists, TEST, 5)
    lists = lists.drop_duplicates(["user", "item"]).reset_index(drop=True)
    assert by_hand(lists.assign(rank=lists.index), sets_of(FUTURE), 5) == figures(metrics)


def test_a_recipe_a_factory_and_a_file_are_measured_as_their_models(model, tmp_path):
    def build(graph, width=2):
        return Model(Shallow(90, 60, width), DotDecoder())

    model.save(tmp_path / "shop.rec")
    expected = evaluate(model, TEST, exclude=["i0"])
    assert evaluate(str(tmp_path / "shop.rec"), TEST, exclude=iter(["i0"])) == expected
    assert evaluate("ease", TEST, train=TRAIN, l2=5, exclude=["i0"]) == expected
    train, val, _ = planted()
    settings = {"width": 4, "epochs": 1, "seed": 3, "progress": False}
    assert evaluate(build, val, **settings) == evaluate(pyg_rec.fit(train, build, **settings), val)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exclude": ["i0", "i1"]},
        {"exclude": SENT},
        {"exclude": ["i0", "i1"], "items": SOME_ITEMS},
        {"exclude": ["i0", "i1"], "items": dict.fromkeys(USERS[::2], SOME_ITEMS)},
        {"exclude_seen": False},
    ],
)
def test_the_pairs_of_val_count_as_seen(model, options):
    val, test = FUTURE[FUTURE.day < "2024-03-10"], FUTURE[FUTURE.day >= "2024-03-10"]
    lists, truth = model.recommend(USERS, 60, **options), unseen(test, pd.concat([PAST, val]))
    if options.get("exclude_seen", True):
        lists = lists[~(lists.user + lists.item).isin(val.user + val.item)]
    metrics = evaluate(model, read(test), 5, val=read(val), **options)
    assert by_hand(lists, known_part(truth), 5) == figures(metrics)
    assert by_hand(lists, truth, 5) == figures(metrics.segments.loc["all users"])


@pytest.mark.filterwarnings("ignore:test has nothing")
@pytest.mark.parametrize("side", ["user", "item"])
def test_a_cold_start_split_is_measured_on_what_it_holds_out(side):
    train, _, test = ColdStartSplit(side, test=0.2)(read(ROWS))
    model, held = quiet_fit(train, "ease", l2=5), table_of(test, key="edge_label_index")
    truth = sets_of(pd.DataFrame(held, columns=["user", "item"]))
    result = pyg_rec.compare(train, {"ours": model, "popularity": {}}, test=test, k=5, seeds=1)
    row = evaluate(model, test, 5).segments.loc[f"new {side}s"]
    assert row.pairs == len(held)
    if side == "user":
        assert by_hand(model.recommend(k=5), truth, 5) == figures(evaluate(model, test, 5))
        assert result.runs["ndcg@5"].tolist() == pytest.approx([row["ndcg@5"]] * 2)


def test_a_new_user_whom_the_model_knows_by_attributes_gets_their_own_list():
    class Knowing(BaseScorer):
        size = 90, 60

        def scores(self, users, items=None):
            return TableScorer(dense_graph(communities())).scores(users, items)

        def known_users(self):
            return torch.ones(90, dtype=torch.bool)

    class Oracle(SolvedRecipe):
        name, collaborative = "oracle", False

        def solve(self, seen):
            return Knowing()

    train, _, test = ColdStartSplit("user")(communities())
    with pytest.warns(UserWarning, match="those of its 9 new users"):
        assert evaluate(quiet_fit(train, Oracle), test, 8)["recall@8"] == 1


LISTS = pd.DataFrame({"user": ["u1"], "item": ["i1"], "rank": [1]})


@pytest.mark.parametrize(
    ("given", "keywords", "cause"),
    [
        (LISTS[["user", "item"]], {}, "needs the columns user, item, and rank or score"),
        (LISTS.rename(columns={"user": "a"}), {}, r"has \['a', 'item', 'rank'\]; rename"),
        (LISTS.assign(rank="first"), {}, "holds 'first' in row 0, and needs a number"),
        (LISTS[:0], {}, "no rows"),
        (LISTS, {"exclude": ["i1"]}, "exclude does not apply to a table"),
        (LISTS, {"protocol": "sampled"}, "cannot be measured on sampled items"),
        (TableScorer(torch.zeros(2, 2)), {"diversity": 0.5}, "diversity does not apply to a Model"),
        (None, {"train": TRAIN}, "train does not apply"),
        (None, {"exclud": []}, "did you mean 'exclude'"),
        (None, {"items": ["i1"], "protocol": "sampled"}, "items applies to a ranking of all items"),
        ("ease", {}, "pass train="),
        ("eas", {"train": TRAIN}, "did you mean 'ease'"),
        ("mf", {"train": TRAIN, "diversity": 2, "callback": pytest.fail}, "diversity must be"),
    ],
)
def test_bad_tables_and_options_are_refused(given, keywords, cause, model):
    with pytest.raises(ValueError, match=cause):
        evaluate(model if given is None else given, TEST, **keywords)
