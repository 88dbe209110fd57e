import pytest

from pyg_rec.data import EDGE, IdMap, read_interactions


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def edges():
    """Read a source as a list of (user id, item id, time if any, weight if any)."""

    def edges(source, **options):
        graph = read_interactions(source, verbose=False, **options)
        store = graph[EDGE]
        columns = [
            IdMap.of(graph, role).ids.take(index.numpy()).tolist()
            for role, index in zip(("user", "item"), store.edge_index, strict=True)
        ]
        columns += [store[key].tolist() for key in ("time", "edge_weight") if key in store]
        return list(zip(*columns, strict=True))

    return edges
