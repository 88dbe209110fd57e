import errno
import socket
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from pyg_rec.data.attributes import Attributes
from pyg_rec.datasets import CiteULike, Gowalla, download
from pyg_rec.datasets.download import Source, default_root, fetch

FILES = {"train.txt": b"0 1 2\n1 2\n", "test.txt": b"1 1\n"}


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    folder.mkdir()
    with ZipFile(folder / "tiny.zip", "w", ZIP_DEFLATED) as archive:
        for name, content in FILES.items():
            (folder / name).write_bytes(content)
            archive.writestr(f"tiny/{name}", content)
        archive.writestr("tiny/unasked.txt", "")
    return folder


@pytest.fixture
def source(site):
    checksums = {name: sha256(content).hexdigest() for name, content in FILES.items()}
    return Source("tiny", site.as_uri(), checksums)


def contents(root):
    return {path.name: path.read_bytes() for path in (root / "tiny" / "raw").iterdir()}


@pytest.mark.parametrize("archive", ["", "/tiny.zip"])
def test_files_are_downloaded_once(source, site, tmp_path, archive):
    source = replace(source, url=source.url + archive)
    raw = fetch(source, tmp_path)
    site.rename(tmp_path / "gone")
    assert fetch(source, tmp_path) == raw
    assert contents(tmp_path) == FILES


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-2])


def corrupt(path):
    """In the archive, this hits the first member's compressed bytes."""
    content = path.read_bytes()
    path.write_bytes(content[:44] + b"\xff" + content[45:])


@pytest.mark.parametrize("damage", [Path.unlink, cut_off, corrupt])
@pytest.mark.parametrize(
    ("name", "archive", "advice"),
    [
        ("test.txt", "", r"Save .*site/test.txt as .*tiny.raw.test.txt"),
        ("tiny.zip", "/tiny.zip", r"tiny.zip and put its train.txt, test.txt in .*tiny.raw"),
    ],
)
def test_a_failed_download_says_what_to_do_and_leaves_no_files(
    source, site, tmp_path, damage, name, archive, advice
):
    damage(site / name)
    with pytest.raises(OSError, match=advice):
        fetch(replace(source, url=source.url + archive), tmp_path)
    assert contents(tmp_path) == {}


def test_files_copied_from_a_mirror_are_accepted_as_the_error_advises(source, site, tmp_path):
    lost = replace(source, url=source.url + "/gone.zip")
    with pytest.raises(OSError, match="a copy from any mirror") as caught:
        fetch(lost, tmp_path)
    for name, checksum in source.sha256.items():
        assert f"{name} {checksum}" in str(caught.value)
        (tmp_path / "tiny" / "raw" / name).write_bytes((site / name).read_bytes())
    assert fetch(lost, tmp_path) == tmp_path / "tiny" / "raw"


def test_a_full_disk_is_named_and_leaves_nothing(source, tmp_path, monkeypatch):
    def fill(response, file):
        file.write(response.read(1))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(download.shutil, "copyfileobj", fill)
    with pytest.raises(OSError, match="No space left"):
        fetch(source, tmp_path)
    assert contents(tmp_path) == {}


def test_a_silent_server_times_out(source, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(OSError, match="timed out"):
            fetch(replace(source, url=url), tmp_path)


def test_a_changed_file_is_an_error_unless_the_source_may_change(source, tmp_path):
    (fetch(source, tmp_path) / "test.txt").write_bytes(b"1 3\n")
    with pytest.raises(ValueError, match=r"test.txt has the sha256 checksum .* delete it"):
        fetch(source, tmp_path)
    with pytest.warns(UserWarning, match="newer edition"):
        fetch(replace(source, stable=False), tmp_path)


def test_a_dataset_writes_only_its_raw_files_and_reads_no_pickle(source, tmp_path, monkeypatch):
    monkeypatch.setattr(Gowalla, "_source", source)
    processed = tmp_path / "tiny" / "processed"
    processed.mkdir(parents=True)
    (processed / "pre_transform.pt").write_bytes(b"loading this would fail")
    dataset = Gowalla(tmp_path)
    assert repr(dataset) == "Gowalla(users=2, items=2, interactions=3)"
    assert Path(dataset.raw_dir) == tmp_path / "tiny" / "raw"
    assert {path.name for path in processed.parent.glob("*/*")} == {"pre_transform.pt", *FILES}


def test_the_default_root_follows_the_environment_variables(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setenv("PYG_REC_DATA", "data")
    assert default_root() == Path("data")
    monkeypatch.delenv("PYG_REC_DATA")
    assert default_root() == Path("cache/pyg_rec")


def test_a_dataset_may_have_files_from_two_publishers(tmp_path, monkeypatch):
    rows = dict(
        zip(CiteULike._source.sha256, ["0,0\n1,1", "0,1", "1,0", "0,2", "1,2"], strict=True)
    )
    splits = {name: f"user,item\n{pairs}\n".encode() for name, pairs in rows.items()}
    for key, files in (("_source", splits), ("_titles", {"citeutitles.txt": b"A\nB\x0cb\nC\n"})):
        (site := tmp_path / key).mkdir()
        for name, content in files.items():
            (site / name).write_bytes(content)
        checksums = {name: sha256(content).hexdigest() for name, content in files.items()}
        monkeypatch.setattr(CiteULike, key, Source("tiny", site.as_uri(), checksums))
    assert Attributes.of(CiteULike(tmp_path, features=False)[0], "item") is None
    assert set(contents(tmp_path)) == set(splits)
    dataset = CiteULike(tmp_path)
    assert Attributes.of(dataset[0], "item").column("title").tolist() == ["A", "B\x0cb", "C"]
    assert dataset.cold_items == [2]
