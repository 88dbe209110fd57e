import numpy as np
import pytest
from scipy.stats import ttest_1samp

from pyg_rec.evaluation.intervals import paired_difference

RUNS = 2000  # The share that is covered then has a standard error of 0.005.


def coverage(differences, truth):
    found = np.array([paired_difference(run)[1:3] for run in differences])
    return np.mean((found[:, 0] <= truth) & (truth <= found[:, 1]))


def recalls(draw, users, rates):
    """Two models' recall. Users differ in ease and in their numbers of items, for both alike."""
    held, ease = draw.integers(1, 6, (RUNS, users)), draw.uniform(0, 2, (RUNS, users))
    first, second = (draw.binomial(held, rate * ease) / held for rate in rates)
    return first - second


@pytest.mark.parametrize(
    ("users", "rates"), [(60, (0.3, 0.2)), (500, (0.1, 0.1)), (500, (0.2, 0.05))]
)
def test_the_interval_covers_the_true_difference_95_times_in_100(users, rates):
    differences = recalls(np.random.default_rng(0), users, rates)
    assert 0.935 < coverage(differences, rates[0] - rates[1]) < 0.97


@pytest.mark.parametrize(
    ("users", "rates"), [(10, (0.3, 0.3)), (200, (0.02, 0.005)), (300, (0.01, 0.01))]
)
def test_the_interval_is_conservative_with_few_users_or_few_hits(users, rates):
    differences = recalls(np.random.default_rng(0), users, rates)
    assert coverage(differences, rates[0] - rates[1]) > 0.94


@pytest.mark.parametrize("seeds", [3, 5])
def test_the_interval_covers_the_variation_between_seeds(seeds):
    draw, covered, covered_by_users = np.random.default_rng(0), [], []
    for _ in range(
        RUNS // 2
    ):  # Two equal models, each of whose seeds is a little lucky or unlucky.
        luck = draw.normal(0, 0.02, (2, seeds, 1))
        values = luck + draw.normal(0, 0.1, (2, 1, 200)) + draw.normal(0, 0.1, (2, seeds, 200))
        by_user = (values[0] - values[1]).mean(0)
        covered.append(not paired_difference(by_user, values.mean(2)).significant)
        covered_by_users.append(not paired_difference(by_user).significant)
    assert np.mean(covered_by_users) < 0.9 < 0.925 < np.mean(covered) < 0.98


def test_a_model_that_no_seed_changes_adds_nothing_to_the_interval():
    values = np.random.default_rng(0).normal(0.1, 1, 50)
    assert paired_difference(values, [np.full(3, 0.1), np.ones(1)]) == paired_difference(values)


def test_the_interval_equals_students_t_interval_with_many_users():
    values = np.random.default_rng(0).normal(0.1, 1, 5000)
    expected = ttest_1samp(values, 0).confidence_interval()
    found = paired_difference(np.append(values, np.nan))
    assert (found.low, found.high, found.users) == pytest.approx((*expected, 5000), abs=1e-5)


@pytest.mark.parametrize(("wins", "significant"), [(4, False), (5, False), (6, True)])
def test_a_few_wins_and_no_loss_count_as_they_do_in_an_exact_sign_test(wins, significant):
    assert paired_difference(1.0 * (np.arange(1000) < wins)).significant == significant
    assert (2 * 0.5**wins < 0.05) == significant


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([-1] * 30 + [0] * 70, "b beats a by 0.3000 in m (95% interval 0.2"),
        ([1, -1, 1, 0], "a leads b by 0.2500 in m (95% interval -1.75"),
        ([0, 0], "a and b have the same m for all 2 users."),
        ([1], "Too few users"),
        ([], "Too few users"),
    ],
)
def test_the_sentence_names_the_better_one_first(values, words):
    found = paired_difference(np.array(values, float))
    assert found.sentence("a", "b", "m").startswith(words)
    assert (
        found.sentence("a", "b", "m").endswith("is statistically significant.") == found.significant
    )
