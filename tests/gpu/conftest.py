import pytest
import torch


@pytest.fixture(params=["torch", "fast"])
def each_path(request, monkeypatch):
    monkeypatch.delenv("PYG_REC_FAST_GPU", raising=False)
    if request.param == "torch":
        monkeypatch.setenv("PYG_REC_FAST_GPU", "0")
    return request.param


@pytest.fixture
def replays(monkeypatch):
    """The CUDA graphs that were replayed by default, once for each time."""
    monkeypatch.delenv("PYG_REC_FAST_GPU", raising=False)
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (graphs.append(g), replay(g)))
    return graphs
