import pytest

from pyg_rec.data import EDGE, IdMap
from pyg_rec.data.graph import has_labels, positive_pairs
from pyg_rec.datasets import SplitFolder
from pyg_rec.transforms import KCore


def load(folder, train, test=None, **options):
    for name, content in [("train.txt", train), ("test.txt", test)]:
        if content is not None:
            (folder / name).write_bytes(content)
    return SplitFolder(folder, **options)


def positives(graph):
    users, items = (IdMap.of(graph, name).ids for name in ("user", "item"))
    return [(users[user], items[item]) for user, item in positive_pairs(graph).T.tolist()]


def test_untidy_files_keep_their_line_order_and_the_test_edges_apart(tmp_path):
    dataset = load(tmp_path, b"\xef\xbb\xbf5 30 10 \r\n\r\n2\r\n3\t20", b"5 40 40\n3\n9 10\n")
    train, test = dataset.published_split()
    assert positives(dataset[0]) == positives(train) == [(5, 30), (5, 10), (3, 20)]
    assert positives(test) == [(5, 40), (9, 10)]
    assert test[EDGE].edge_index.equal(train[EDGE].edge_index)
    assert IdMap.of(train, "user").ids.tolist() == [2, 3, 5, 9]
    assert not has_labels(train)
    assert not train.ordered
    assert SplitFolder(tmp_path, ordered=True)[0].ordered


@pytest.mark.parametrize(
    "train", [b"0, 1, 2\n1, 2", b"0\t1,2\n1\t2", b"# by me\nuser_id items\n0 1\n0 2\n1 2"]
)
def test_commas_comments_and_a_header_are_not_ids(tmp_path, train):
    assert positives(load(tmp_path, train)[0]) == [(0, 1), (0, 2), (1, 2)]


def test_ids_keep_leading_zeros_and_long_digits(tmp_path):
    graph = load(tmp_path, b"1 007 7\n99999999999999999999 7")[0]
    assert positives(graph) == [("1", "007"), ("1", "7"), ("99999999999999999999", "7")]


def test_the_folder_is_never_written_to_and_never_stale(tmp_path):
    assert positives(load(tmp_path, b"0 1")[0]) == [(0, 1)]
    assert positives(load(tmp_path, b"0 2")[0]) == [(0, 2)]
    assert [path.name for path in tmp_path.iterdir()] == ["train.txt"]


@pytest.mark.parametrize("test", [None, b"", b"0\n"])
def test_without_test_pairs_there_is_no_published_split(tmp_path, test):
    dataset = load(tmp_path, b"0 1", test)
    assert not dataset.has_published_split
    with pytest.raises(ValueError, match="RandomSplit"):
        dataset.published_split()


def test_a_pair_in_both_files_is_not_trained_on(tmp_path):
    with pytest.warns(UserWarning, match="1 pairs .* also in test.txt"):
        train, test = load(tmp_path, b"0 1 2", b"0 2").published_split()
    assert (positives(train), positives(test)) == ([(0, 1)], [(0, 2)])


def test_a_transform_applies_on_access(tmp_path):
    dataset = load(tmp_path, b"0 1 2\n1 1", transform=KCore(min_user=2))
    assert positives(dataset[0]) == [(0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("train", "error", "message"),
    [
        (None, FileNotFoundError, "train.txt does not exist"),
        (b"0;1;2\n1;2\n", ValueError, "spaces, tabs or commas"),
        (b"0 10 5\n0 11 3\n1 10 4\n", ValueError, "3 columns .*read_interactions"),
        (b"0 caf\xe9 1", ValueError, "train.txt is not UTF-8"),
    ],
)
def test_bad_split_folders_are_refused_with_the_cause(tmp_path, train, error, message):
    with pytest.raises(error, match=message):
        load(tmp_path, train)
