import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pyg_rec.ops import memory
from pyg_rec.storage.file import read_file, reading, write_file

TABLE = torch.arange(12.0).view(3, 4)
CONTENT = {"name": "café", "rows": [1, 2.5, None], "table": TABLE, "ids": torch.arange(5)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "original.rec"
    write_file(path, "model", CONTENT)
    return path


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_views_empty_tensors_and_nan_survive_a_round_trip(tmp_path):
    tensors = {
        "table": TABLE,
        "transposed": TABLE.T,
        "overlapping": TABLE[1:],
        "reshaped": TABLE.view(4, 3),
        "column": TABLE[:1, 2],
        "expanded": torch.ones(1).expand(3),
        "scalar": torch.tensor(3.0),
        "empty": torch.zeros(2, 0),
        "half": TABLE.bfloat16(),
        "mask": TABLE > 3,
        "same bytes": TABLE.view(torch.int32),
    }
    write_file(tmp_path / "a", "model", {"tensors": tensors, "numbers": [math.nan, -math.inf]})
    content = read_file(tmp_path / "a", "model").content
    torch.testing.assert_close(content["tensors"], tensors, rtol=0, atol=0)
    assert str(content["numbers"]) == "[nan, -inf]"
    json.loads(metadata_of(tmp_path / "a")["content"], parse_constant=pytest.fail)


def test_equal_tensors_are_stored_once_and_loaded_as_separate_copies(tmp_path):
    write_file(tmp_path / "a", "model", {"first": TABLE, "second": TABLE.clone()})
    assert list(load_file(tmp_path / "a")) == ["first"]
    content = read_file(tmp_path / "a", "model").content
    content["first"].zero_()
    assert content["second"].equal(TABLE)


def test_a_small_file_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    write_file(tmp_path / "a", "model", {"tables": [torch.zeros(10_000)] * 100})
    monkeypatch.setattr(memory, "free_memory", lambda _: 10**6)
    with pytest.raises(MemoryError, match="unpacking"):
        read_file(tmp_path / "a", "model")


@given(st.data())
def test_a_file_cut_anywhere_is_refused(original, data):
    whole = original.read_bytes()
    cut = original.with_name("cut.rec")
    cut.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(ValueError, match=r"cut\.rec.*cut short"):
        read_file(cut, "model")


def test_no_flipped_bit_changes_what_is_read(original):
    whole, damaged, refused = original.read_bytes(), original.with_name("damaged.rec"), 0
    for at in range(len(whole)):
        damaged.write_bytes(whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :])
        try:
            content = read_file(damaged, "model").content
        except ValueError:
            refused += 1
        else:
            assert repr(content) == repr(CONTENT)
    assert refused >= len(whole) - 10  # The package's version is only for people to read.


def test_a_newer_file_says_to_upgrade(original, tmp_path):
    newer = metadata_of(original) | {"format_version": "3", "package_version": "9.0"}
    save_file(load_file(original), tmp_path / "a", newer)
    with pytest.raises(ValueError, match=r"9\.0 wrote it in format version 3.*upgrade"):
        read_file(tmp_path / "a", "model")


def test_a_file_of_another_format_gives_an_error_that_says_so(original, tmp_path):
    torch.save(TABLE, tmp_path / "pickle")
    save_file({"table": TABLE}, tmp_path / "other")
    with pytest.raises(ValueError, match="not a pyg-rec model file"):
        read_file(tmp_path / "pickle", "model")
    with pytest.raises(ValueError, match="that pyg-rec did not write"):
        read_file(tmp_path / "other", "model")
    with pytest.raises(ValueError, match="is a pyg-rec model, not a checkpoint"):
        read_file(original, "checkpoint")
    with pytest.raises(FileNotFoundError, match="no model file"):
        read_file(tmp_path, "model")


@pytest.mark.parametrize(
    "words", ["can't allocate memory: you tried to", "not enough memory: you tried to"]
)
def test_running_out_of_memory_is_not_blamed_on_the_file(words):
    with pytest.raises(MemoryError, match="the memory ran out"), reading("model.rec", "model"):
        raise RuntimeError(f"DefaultCPUAllocator: {words} allocate 8589934592 bytes.")
