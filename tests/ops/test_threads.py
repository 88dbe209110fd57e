import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from pyg_rec.ops import threads
from pyg_rec.ops.cpu_dense import addmm_
from pyg_rec.ops.neighbors import nearest_columns
from pyg_rec.ops.product import spmm
from pyg_rec.ops.ridge import solve_rows_
from pyg_rec.ops.shared_softmax import Groups, shared_softmax
from pyg_rec.ops.topk import Catalogue, Eligible, top_k_dot, top_k_scores
from tests.helpers import exit_code_in_a_fork, matrix_of, randn, random_mask, thread_count


@pytest.fixture(params=["torch's OpenMP threads", "plain threads"])
def each_thread_pool(request, monkeypatch):
    if request.param == "plain threads":
        monkeypatch.setattr(threads, "_torch_team", lambda: None)


@pytest.fixture(scope="module")
def operands():
    """Large enough to be threaded."""
    return matrix_of(random_mask(500, 400, 0.2) * randn(500, 400).abs()), randn(400, 70)


@pytest.mark.usefixtures("each_thread_pool")
def test_results_do_not_depend_on_the_thread_count(operands):
    matrix, x = operands
    users, tile, eligible = torch.arange(500), randn(500, 400), Eligible(matrix)
    negatives = torch.arange(400).view(8, 50)

    def results():
        z = spmm(matrix, x)
        return (
            z,
            *top_k_dot(z, Catalogue(x), 5, users, eligible),
            *top_k_scores(tile, 5, users, eligible),
            *nearest_columns(matrix, 5, 1.0).csr,
            shared_softmax(z, x, matrix, Groups(negatives, 64)),
            solve_rows_(z.clone(), matrix, x, torch.ones(70), 3),
            addmm_(z[:, :64].clone(), tile, x[:, :64]),
        )

    with thread_count(1):
        expected = results()
    with thread_count(3):
        torch.testing.assert_close(results(), expected, atol=0, rtol=0)
        assert torch.get_num_threads() == 3


@pytest.mark.usefixtures("each_thread_pool")
@pytest.mark.parametrize("count", [1, 3])
def test_a_kernel_runs_on_as_many_threads_as_torch_has(count):
    together, met = threading.Barrier(count, timeout=30), set()

    def kernel(_):
        together.wait()
        met.add(threading.get_ident())

    with thread_count(count):
        threads.run_kernel(kernel, work=10**9)
    assert len(met) == count


@pytest.mark.usefixtures("each_thread_pool")
def test_an_error_on_a_worker_thread_reaches_the_caller():
    caller = threading.get_ident()

    def kernel(_):
        if threading.get_ident() != caller:
            raise ArithmeticError("from a worker")

    with thread_count(2), pytest.raises(ArithmeticError, match="from a worker"):
        threads.run_kernel(kernel, work=10**9)


def test_openmp_is_not_used_if_its_threads_cannot_be_released_before_a_fork(monkeypatch):
    find = threads._openmp
    monkeypatch.setattr(threads, "_openmp", lambda name: None if "pause" in name else find(name))
    assert threads._torch_team.__wrapped__() is None


def test_concurrent_callers_get_the_same_product(operands):
    expected = spmm(*operands)
    with thread_count(2), ThreadPoolExecutor(3) as pool:
        assert all(out.equal(expected) for out in pool.map(lambda _: spmm(*operands), range(6)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.usefixtures("each_thread_pool")
def test_spmm_works_in_a_forked_child(operands):
    def in_child():
        assert np.array_equal(spmm(*operands).numpy(), expected)

    with thread_count(2):
        expected = spmm(*operands).numpy()
        assert exit_code_in_a_fork(in_child) == 0
