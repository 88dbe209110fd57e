import io
import re
import sys

import pytest

import pyg_rec
from tests.helpers import communities


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown_on(stream, monkeypatch, recipe, **keywords):
    monkeypatch.setattr(sys, "stderr", stream)
    pyg_rec.fit(communities(), recipe, **keywords)
    return stream.getvalue()


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_terminal_and_a_notebook_get_a_bar(stream, monkeypatch):
    assert "\repoch 2: 100%|" in shown_on(stream(), monkeypatch, "mf", epochs=2)
    assert "\rease: " in shown_on(stream(), monkeypatch, "ease")
    assert shown_on(stream(), monkeypatch, "mf", epochs=2, progress=False) == ""


def test_a_log_gets_a_plain_line_and_no_bar(monkeypatch):
    log = shown_on(io.StringIO(), monkeypatch, "mf", epochs=2)
    assert re.fullmatch(r"epoch 2: loss [\d.]+\n", log)
    assert shown_on(io.StringIO(), monkeypatch, "ease") == ""
