"""A pretend GPU, as a pytest plugin. ``make test-pretend-gpu`` runs the CUDA tests with it.

All arithmetic stays on the CPU. A tensor that was sent to ``"cuda"`` says that it is there, and so
takes the GPU's branches; it refuses NumPy and the company of CPU tensors, as a real one does. That
finds misplaced tensors and waits for the card, and lets operators be counted. A launch of the
Triton kernel is one operator here, written in torch. It says nothing of kernels, streams or speed.
"""

from contextlib import nullcontext
from functools import wraps
from unittest.mock import Mock, patch

import pytest
import torch
import torch_geometric  # noqa: F401 (TorchScript must see torch as it was.)
from torch import Tensor
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
EITHER = None  # torch's own C++ made it "on the input's device", which to it is the CPU.
_FACTORIES = """arange as_tensor empty empty_like eye full full_like ones ones_like rand randint
    randn randperm sparse_coo_tensor sparse_csr_tensor tensor zeros zeros_like"""
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_WAITING = {"_local_scalar_dense", "_unique2", "bincount", "equal", "masked_select", "nonzero"}
_waits_are_errors = False


def _storage(tensor):
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.detach().values()
        return tensor.untyped_storage()


def _place(tensor):
    return getattr(_storage(tensor), "place", HOST)


def _put(tensor, place):
    _storage(tensor).place = place
    return tensor


def _named(device):
    return CARD if torch.device(device).type == "cuda" else torch.device(device)


def _wait(what):
    if _waits_are_errors:
        raise RuntimeError(f"{what} waits for the card")


class _Placing(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        inputs = _tensors((args, kwargs))
        places = [_place(tensor) for tensor in inputs]
        if CARD in places and name != "copy_":
            _check_company(name, args, inputs, places)
        out = operator(*args, **kwargs)
        if name == "copy_" and places[0] is not EITHER:
            return out
        wide = [place for tensor, place in zip(inputs, places, strict=True) if tensor.dim()]
        on_host = HOST in wide or (places and EITHER not in places)
        for tensor in _tensors(out):
            _put(tensor, CARD if CARD in places else HOST if on_host else EITHER)
        return out


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _check_company(name, args, inputs, places):
    indices = _tensors(args[1]) if name in _INDEXING and places[0] != HOST else []
    if name in _WAITING or any(i.dtype == torch.bool or _place(i) == HOST for i in indices):
        _wait(name)
    for position, (tensor, place) in enumerate(zip(inputs, places, strict=True)):
        is_number = tensor.dim() == 0 and not (position == 0 and name.endswith("_"))
        if place == HOST and not is_number and not any(tensor is index for index in indices):
            raise RuntimeError(f"{name} got tensors on cuda:0 and, as input {position}, on the CPU")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = _named(device)

    device = property(lambda self: self.place)

    def clone_state(self):
        return type(self)(self.place).set_state(self.get_state())


class _Graph(TorchDispatchMode):
    """Records operators with no lasting effect, and replays them on the same memory."""

    def capture_begin(self, pool=None, capture_error_mode=None):
        self._calls, self._overwritten = [], []
        _debug_waits("error")
        self.__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator._schema.is_mutable:
            self._overwritten += [(t.detach(), t.clone()) for t in _tensors((args, kwargs))]
        out = operator(*args, **kwargs)
        if not operator.is_view and all(t.layout == torch.strided for t in _tensors(out)):
            self._calls.append(
                (operator, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, out)))
            )
        return out

    def capture_end(self):
        self.__exit__(None, None, None)
        _debug_waits("default")
        for tensor, before in reversed(self._overwritten):
            if not tensor.equal(before):
                tensor.copy_(before)

    def replay(self):
        for operator, args, kwargs, out in self._calls:
            results = operator(*args, **kwargs)
            for kept, result in zip(_tensors(out), _tensors(results), strict=True):
                kept.copy_(result)

    def pool(self):
        return None


@torch.library.custom_op("pretend::sum_pieces", mutates_args=("out", "partials"))
def _sum_pieces(
    pieces: list[Tensor],
    columns: Tensor | None,
    values: Tensor | None,
    x: Tensor,
    nonzero: Tensor | None,
    alpha: float,
    add: Tensor | None,
    beta: float,
    wanted: Tensor | None,
    out: Tensor,
    partials: Tensor,
    width: int,
) -> None:
    rows, starts, lengths, slots = (part.long() for part in pieces)
    owners = torch.repeat_interleave(lengths)
    sources = (starts - lengths.cumsum(0) + lengths)[owners] + torch.arange(len(owners))
    terms = x[sources] if columns is None else x[columns[sources]] * values[sources, None]
    if nonzero is not None:
        terms[~nonzero[columns[sources]]] = 0
    sums = x.new_zeros(len(rows), width).index_add_(0, owners, terms)
    if wanted is not None:
        sums[~wanted[rows]] = torch.nan  # The kernel leaves whatever was there.
    partials[slots[slots >= 0]] = sums[slots >= 0]
    rows, sums = rows[slots < 0], sums[slots < 0]
    out[rows] = alpha * sums + (0 if add is None else beta * add[rows])


def _launch(pieces, *operands):
    torch.ops.pretend.sum_pieces(list(pieces), *operands)


def _factory(make):
    @wraps(make)
    def placed(*args, **kwargs):
        place = CARD if args and isinstance(args[0], Tensor) and args[0].is_cuda else HOST
        if kwargs.get("device") is not None and _named(kwargs["device"]).type != "meta":
            place, kwargs["device"] = _named(kwargs["device"]), HOST
        if kwargs.get("generator") is not None and kwargs["generator"].device != place:
            raise RuntimeError(f"a generator on {kwargs['generator'].device} cannot fill {place}")
        out = make(*args, **kwargs)
        return out.to(place) if args and out is args[0] else _put(out, place)

    return placed


def _to(self, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        device = args[0].device
    moves = device is not None and _named(device) != self.device
    if moves and device.type == "meta":
        return torch._C.TensorBase.to(self, device)
    options = {"dtype": dtype, "copy": copy or moves, "memory_format": layout}
    out = torch._C.TensorBase.to(self, **options)
    if moves:
        _wait("a copy between devices")
        _put(out, _named(device))
    return out


def _on_card(tensor):
    return _place(tensor) == CARD


def _numpy(self, *, force=False):
    if _on_card(self) and not force:
        raise TypeError("can't convert a cuda:0 tensor to NumPy")
    return torch._C.TensorBase.numpy(self.cpu(), force=force)


def _tolist(self):
    return torch._C.TensorBase.tolist(self.cpu())


def _deep_copy(self, memo, original=Tensor.__deepcopy__):
    return (
        memo.setdefault(id(self), self.detach().clone()) if _on_card(self) else original(self, memo)
    )


def _debug_waits(mode):
    global _waits_are_errors
    _waits_are_errors = mode == "error"


def pytest_configure():
    real = torch._C.TensorBase
    Tensor.device = property(lambda self: CARD if _on_card(self) else real.device.__get__(self))
    Tensor.is_cuda = property(_on_card)
    Tensor.is_cpu = property(lambda self: self.device == HOST)
    Tensor.to, Tensor.numpy, Tensor.tolist, Tensor.__deepcopy__ = _to, _numpy, _tolist, _deep_copy
    Tensor.cpu, Tensor.cuda = lambda self: self.to(HOST), lambda self: self.to(CARD)
    _device_constructors()  # It is cached, and `with torch.device` must know the real ones.
    for name in _FACTORIES.split():
        setattr(torch, name, _factory(getattr(torch, name)))
    torch.Generator = _Generator
    torch.cuda.default_generators = (_Generator(CARD),)
    torch.cuda.is_available, torch.cuda.init = lambda: True, lambda: None
    torch.cuda.device_count, torch.cuda.current_device = lambda: 1, lambda: 0
    torch.cuda.mem_get_info = lambda device=None: (2**33, 2**33)
    torch.cuda.set_sync_debug_mode, torch.cuda.CUDAGraph = _debug_waits, _Graph
    torch.cuda.Stream = torch.cuda.current_stream = lambda device: Mock()
    torch.cuda.stream = nullcontext
    torch.cuda.manual_seed = torch.cuda.default_generators[0].manual_seed
    torch.cuda.get_rng_state = torch.cuda.default_generators[0].get_state


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu"):
        pytest.skip("it could not fail on a pretend GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _Placing(), patch("pyg_rec.ops.gpu_product._launch", _launch):
        return (yield)
