import pytest
import torch

from pyg_rec.data import EDGE
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.datasets.catalogue import named_dataset


def edges(*sizes, **options):
    return SyntheticCommunities(*sizes, **options)[0][EDGE].edge_index


def test_the_default_synthetic_graph_has_its_documented_size():
    dataset = named_dataset("synthetic")
    assert repr(dataset) == "SyntheticCommunities(users=2000, items=1000, interactions=40000)"
    assert not dataset.has_published_split


@pytest.mark.parametrize(("noise", "inside"), [(0, 1), (0.2, 0.82), (1, 0.1)])
def test_noise_is_the_share_drawn_from_the_whole_catalogue(noise, inside):
    graph = SyntheticCommunities(noise=noise)[0]
    users, items = graph[EDGE].edge_index
    same = graph["user"].community[users] == graph["item"].community[items]
    assert same.float().mean() == pytest.approx(inside, abs=0.02)


def test_skew_concentrates_popularity():
    flat, skewed = (edges(popularity_skew=skew)[1].bincount().max() for skew in (0, 1))
    assert skewed > 2.5 * flat


def test_the_seed_alone_fixes_the_graph():
    state = torch.get_rng_state()
    assert edges(seed=1).equal(edges(seed=1))
    assert not edges(seed=1).equal(edges(seed=2))
    assert torch.get_rng_state().equal(state)


def test_users_of_a_small_community_get_fewer_interactions():
    assert edges(4, 6, 2, interactions_per_user=5, noise=0)[0].bincount().tolist() == [3] * 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_users", 0),
        ("num_communities", 1001),
        ("interactions_per_user", 1001),
        ("noise", 1.5),
        ("popularity_skew", -1),
    ],
)
def test_bad_synthetic_options_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value}"):
        SyntheticCommunities(**{name: value})
