"""Comparing models and tables with recipes; the differences; and a paper's table."""

import json

import pytest
from markdown_it import MarkdownIt

import pyg_rec
from pyg_rec.evaluation.intervals import paired_difference
from tests.api.shop_log import FUTURE, PAST, ROWS, by_hand, known_part, read, unseen
from tests.helpers import communities, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore:of test's")
TRAIN, TEST, USERS = read(PAST), read(FUTURE), ROWS.user.unique()
MODEL = quiet_fit(TRAIN, "ease", l2=5)
LISTS = quiet_fit(TRAIN, "popularity").recommend(USERS, 5)


def compare(entries, graph=TRAIN, **keywords):
    return pyg_rec.compare(graph, entries, **{"test": TEST, "k": 5, "progress": False} | keywords)


@pytest.fixture(scope="module")
def result():
    entries = {"current": LISTS, "ours": MODEL, "ease": {"l2": 6}, "mf": {"epochs": 1}}
    return compare(entries, seeds=2)


def test_tables_and_models_are_measured_as_evaluate_does(result):
    runs = result.runs.set_index(["recipe", "seed"]).filter(like="@")
    for label, recipe in (("ours", MODEL), ("current", quiet_fit(TRAIN, "popularity"))):
        expected = pyg_rec.evaluate(recipe, TEST, 5)
        assert runs.loc[label, 1].to_dict() == expected
        segments = result.segments.xs(label, level="recipe")
        assert segments.to_numpy() == pytest.approx(expected.segments.to_numpy())
    rows = result.per_user.query("recipe == 'ours' and seed == 0").set_index("user")
    assert rows.filter(like="@").equals(pyg_rec.evaluate(MODEL, TEST, 5, per_user=True))


def test_a_difference_is_paired_over_users_and_counts_the_variance_between_seeds(result):
    means = result.per_user.pivot_table("recall@5", "user", "recipe")
    found = result.differences("mf", metrics="recall@5").set_index("recipe")
    assert list(found.index) == ["current", "ours", "ease"]
    for label, row in found.iterrows():
        by_user = (means[label] - means["mf"]).to_numpy()
        by_seed = result.runs.query("recipe == 'mf'")["recall@5"].to_numpy()  # Only mf is random.
        expected = paired_difference(by_user, [by_seed])
        assert expected.low < paired_difference(by_user).low
        assert (row.difference, row.low, row.high, row.users) == pytest.approx(expected)
    assert len(result.differences()) == 6 * 6
    assert json.loads(result.to_json(), parse_constant=pytest.fail)["differences"][0]["users"] > 1


def test_verdicts_say_which_differences_are_significant(result):
    found = result.differences("ours", metrics="ndcg@5").set_index("recipe")
    assert found.significant.to_dict() == {"current": True, "ease": False, "mf": True}
    assert found.verdict["current"].startswith("ours beats current by")
    assert str(result).count("which is statistically significant") == 2
    new = result.differences("current", metrics="ndcg@5", segment="new users").iloc[0]
    assert (new.difference, new.users) == (0, len(set(FUTURE.user) - set(PAST.user)))


def test_recommend_options_apply_to_every_entry_except_tables():
    entries = {"table": LISTS, "model": MODEL, "ease": {"l2": 5}}
    entries["own"] = {"recipe": MODEL, "exclude": ["i2"]}
    with pytest.warns(UserWarning, match="rules apply only to the models, and .* as it is"):
        runs = compare(entries, seeds=1, exclude=iter(["i0", "i1"])).runs.set_index("recipe")
    served = [MODEL.recommend(USERS, 5, exclude=ids) for ids in (["i0", "i1"],) * 2 + (["i2"],)]
    expected = [by_hand(lists, known_part(unseen()), 5)[2] for lists in (LISTS, *served)]
    assert runs["ndcg@5"].tolist() == pytest.approx(expected)


def test_a_model_fitted_elsewhere_is_matched_by_id_and_a_leak_gives_a_warning():
    newer = quiet_fit(read(PAST[::-1]), "ease", l2=5)
    runs = compare({"ours": MODEL, "reordered": newer}, seeds=1).runs
    assert runs["ndcg@5"][1] == pytest.approx(
        by_hand(newer.recommend(USERS, 5), known_part(unseen()), 5)[2]
    )
    with pytest.warns(UserWarning, match="late trains on"):
        compare({"late": MODEL.update(read(FUTURE[::5]), progress=False)}, seeds=1)


def test_a_model_that_was_trained_on_most_test_pairs_is_refused():
    with pytest.raises(ValueError, match=r"late was trained on (\d+) of the \1 test pairs"):
        compare({"late": quiet_fit(read(ROWS), "popularity")}, seeds=1)


def test_random_splits_pair_the_users_of_each_seed():
    result = compare(["popularity", "itemknn"], communities(), test=None, seeds=2)
    row, means = result.differences(metrics="ndcg@5").iloc[0], result.table["ndcg@5", "mean"]
    assert (row.difference, row.users) == pytest.approx(
        (means["itemknn"] - means["popularity"], 90)
    )


def test_markdown_and_latex_mark_the_best_and_insignificant_differences(result, tmp_path):
    means = result.table["ndcg@5", "mean"]
    best, close = means[["ours", "ease"]].sort_values(ascending=False).index
    text = result.to_markdown(tmp_path / "table.md", metrics="ndcg@5")
    assert f"| {best} | **{means[best]:.4f}** ± 0.0000 |\n" in text
    assert f"| {close} | {means[close]:.4f}† ± 0.0000 |\n" in text
    assert f"| current | {means['current']:.4f} ± 0.0000 |\n" in text
    assert (tmp_path / "table.md").read_text("utf-8") == text
    assert rf"{best} & \textbf{{{means[best]:.4f}}} $\pm$ 0.0000 \\" in result.to_latex(
        metrics="ndcg@5"
    )


def test_a_metric_where_lower_is_better_bolds_and_credits_the_lowest():
    def misses(lists):
        return (~lists.hits).sum(1)

    misses.higher_is_better = False
    result = compare({"current": LISTS, "ours": MODEL}, seeds=1, metrics=misses)
    means = result.table["misses@5", "mean"]
    assert means["ours"] < means["current"]
    assert f"| ours | **{means['ours']:.4f}** |" in result.to_markdown(metrics="misses@5")
    for baseline in ("ours", "current"):
        verdict = result.differences(baseline, metrics="misses@5").verdict[0]
        assert verdict.startswith("ours beats current")
    with pytest.raises(ValueError, match="misses@5 is not measured by segment"):
        result.differences(metrics="misses@5", segment="tail items")


def test_captions_say_what_restricts_the_ranking():
    allowed = sorted(set(PAST.item))[:30]
    entries = {"a": MODEL, "b": MODEL, "c": {"recipe": MODEL, "exclude": ["i0"], "diversity": 0.5}}
    result = compare(entries, seeds=1, items=[*allowed, "absent"])
    own = "for c, ranking among 30 allowed items (some items blocked, diversity 0.5)"
    for text in (str(result), result.to_markdown(), result.to_latex()):
        assert f"ranking among 30 allowed items ({own}) on the given test" in text.lower()
    assert pyg_rec.evaluate(MODEL, TEST, exclude_seen=True, diversity=0).protocol == "full ranking"
    sampled = compare(["popularity"], seeds=1, protocol="sampled")
    assert sampled.protocol == "1 + 99 sampled items"
    assert "each held-out item against 99 sampled items" in str(sampled)


def test_an_allow_list_that_misses_the_held_out_items_gives_one_warning():
    with pytest.warns(UserWarning, match="cover only|of test's") as caught:
        compare({"a": MODEL, "b": MODEL}, seeds=1, items=[FUTURE.item.value_counts().index[-1]])
    assert sum("allowed items cover only" in str(one.message) for one in caught) == 1


def test_labels_are_escaped_in_markdown_and_latex():
    names = {
        "[a](b) | *c*": r"{[}a{]}(b) \textbar{} {*}c{*}",
        "<i>`d`&amp;": r"\textless{}i\textgreater{}{`}d{`}\&amp;",
        "\\input{x}_1 50% #2 $": r"\textbackslash{}input\{x\}\_1 50\% \#2 \$",
        "two-stage --\n^~": r"two-stage {-}{-} \textasciicircum{}\textasciitilde{}",
    }
    result = compare(dict.fromkeys(names, MODEL), seeds=1, metrics={"my_|": "mrr"})
    tokens = MarkdownIt().enable("table").parse(result.to_markdown())
    texts = [[c.content for c in token.children] for token in tokens if token.type == "inline"]
    for name, escaped in names.items():
        assert [name.replace("\n", " ")] in texts
        assert f"\n{escaped} & " in result.to_latex()
    assert ["my_|@5"] in texts
    assert r"& my\_\textbar{}@5 \\" in result.to_latex()


@pytest.mark.parametrize(
    ("entries", "keywords", "cause"),
    [
        ({"ours": MODEL}, {"test": None}, "ours is a fitted model or a table"),
        ({"current": {"recipe": LISTS, "exclude": []}}, {}, "does not apply to current"),
        ({"current": LISTS}, {"diversity": 0.5}, "diversity applies to none"),
        ({"ours": {"recipe": MODEL, "l2": 5}}, {}, "keyword of a fitted model 'l2'"),
        ({"mf": {"callback": pytest.fail}}, {"diversity": 2}, "diversity must be"),
        ({"mf": {"callback": pytest.fail}, "current": LISTS}, {"protocol": "sampled"}, "sampled"),
    ],
)
def test_bad_entries_are_refused_before_any_training(entries, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        compare(entries, **keywords)
