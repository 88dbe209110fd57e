import pytest

from pyg_rec.data import EDGE, IdMap
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import graph_size, has_labels, negative_pairs, pairs_in, positive_pairs
from pyg_rec.data.log import Log
from pyg_rec.datasets import AmazonBeauty, CiteULike, MovieLens
from pyg_rec.datasets.catalogue import named_dataset


@pytest.mark.parametrize(
    ("name", "size", "num_train", "num_test"),
    [
        ("gowalla", (29_858, 40_981), 810_128, 217_242),
        ("yelp2018", (31_668, 38_048), 1_237_259, 324_147),
    ],
)
def test_gowalla_and_yelp_have_their_published_sizes_and_order(
    real_data, name, size, num_train, num_test
):
    train, test = named_dataset(name).published_split()
    assert (graph_size(train), train[EDGE].num_edges) == (size, num_train)
    assert positive_pairs(test).size(1) == num_test
    assert train.ordered
    assert not has_labels(train)
    last_line = (real_data / name / "raw" / "train.txt").read_text().splitlines()[-1]
    user, *items = map(int, last_line.split())
    assert train[EDGE].edge_index[:, -len(items) :].tolist() == [[user] * len(items), items]


@pytest.mark.parametrize(
    ("name", "size", "num_train", "num_test"),
    [
        ("amazon-beauty", (22_363, 12_101), 176_139, 22_311),
        ("amazon-toys", (19_412, 11_924), 148_185, 19_365),
        ("tafeng", (13_858, 11_997), 480_611, 91_322),
        ("taobao", (15_449, 11_953), 92_180, 15_449),
    ],
)
def test_amazon_tafeng_and_taobao_have_their_published_sizes(
    real_data, name, size, num_train, num_test
):
    train, test = named_dataset(name).published_split()
    assert (graph_size(train), Log.of(train).is_target().sum()) == (size, num_train)
    assert positive_pairs(test).size(1) == num_test
    assert not has_labels(train)


@pytest.mark.parametrize(
    ("name", "size", "num_edges", "num_genres"),
    [
        ("100k", (943, 1682), 100_000, 19),
        ("ml-1m", (6040, 3706), 1_000_209, 18),
        ("latest-small", (610, 9724), 100_836, 20),
    ],
)
def test_movielens_editions_have_their_published_sizes_and_genres(
    real_data, name, size, num_edges, num_genres
):
    dataset = MovieLens(name, real_data)
    graph = dataset[0]
    assert (graph_size(graph), graph[EDGE].num_edges) == (size, num_edges)
    assert graph["item"].x.shape == (size[1], num_genres)
    toy_story = graph["item"].x[IdMap.of(graph, "item").indices(1)[0]]
    assert [toy_story[dataset.genres.index(genre)] for genre in ("Animation", "War")] == [1, 0]
    assert graph[EDGE].time.min() > 8e8
    assert "edge_weight" not in graph[EDGE]
    assert not dataset.has_published_split


def test_movielens_min_rating_keeps_genres_with_their_movies(real_data):
    graph, everything = MovieLens(root=real_data, min_rating=4)[0], MovieLens(root=real_data)[0]
    assert graph[EDGE].num_edges == 55_375
    kept = IdMap.of(everything, "item").indices(IdMap.of(graph, "item").ids)
    assert graph["item"].x.equal(everything["item"].x[kept])
    with pytest.raises(ValueError, match="the highest rating is 5"):
        MovieLens(root=real_data, min_rating=6)


def test_the_ncf_split_has_one_positive_and_99_negatives_per_user(real_data):
    train, test = MovieLens("1m-ncf", real_data).published_split()
    ones, zeros = positive_pairs(test), negative_pairs(test)
    assert (graph_size(train), train[EDGE].num_edges) == ((6040, 3706), 994_169)
    assert ones[0].tolist() == list(range(6040))
    assert zeros[0].bincount().tolist() == [99] * 6040
    assert pairs_in(ones, zeros, 3706).sum() == 156
    assert not pairs_in(ones, train[EDGE].edge_index, 3706).any()
    assert (train[EDGE].time.diff() >= 0).all()


def test_bad_arguments_fail_before_any_download(tmp_path, monkeypatch):
    monkeypatch.delattr("pyg_rec.datasets.movielens.fetch")
    with pytest.raises(ValueError, match="did you mean '100k'"):
        MovieLens("10k", tmp_path)
    with pytest.raises(ValueError, match="would change the published split"):
        MovieLens("1m-ncf", tmp_path, min_rating=4)
    with pytest.raises(ValueError, match="did you mean 'gowalla'"):
        named_dataset("gowala")


def row(graph, side, one):
    table = Attributes.of(graph, side).table
    return table.slice(int(IdMap.of(graph, side).indices(one)[0]), 1).to_pylist()[0]


def test_citeulike_has_its_published_sizes_and_untrained_cold_items(real_data):
    dataset = CiteULike(real_data)
    train, val, test = dataset.splits()
    assert (graph_size(train), train[EDGE].num_edges) == ((5551, 16_980), 132_073)
    assert [positive_pairs(part).size(1) for part in (val, test)] == [19_802, 20_158]
    assert test[EDGE].num_edges == 132_073 + 19_802
    assert positive_pairs(dataset.published_split()[1]).equal(positive_pairs(test))
    assert positive_pairs(dataset.splits("all")[2]).size(1) == 20_158 + 16_482
    assert len(dataset.cold_items) == 3396
    assert not set(dataset.cold_items) & set(train[EDGE].edge_index[1].tolist())
    assert row(test, "item", 2) == {"title": "Exploring complex networks"}


def test_datasets_have_feature_tables_only_with_features_true(real_data):
    plain, graph = (MovieLens(root=real_data, features=asked)[0] for asked in (False, True))
    assert plain.node_types == ["user", "item"]
    assert (Attributes.of(plain, "item"), graph_size(plain)) == (None, graph_size(graph))
    genres = ["Animation", "Children's", "Comedy"]
    assert row(graph, "item", 1) == {"title": "Toy Story (1995)", "genres": genres, "year": 1995}
    assert row(graph, "user", 2) == {"age": 53, "gender": "F", "occupation": "other", "region": "9"}
    for part in AmazonBeauty(real_data, features=True).published_split():
        assert row(part, "item", 83) == {"attributes": ["4", "5", "6"]}
