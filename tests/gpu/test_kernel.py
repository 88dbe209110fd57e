"""The Triton kernel with no GPU: run by Triton's interpreter, and compiled for an H100."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

triton = pytest.importorskip("triton")


@pytest.mark.skipif(
    Version(triton.__version__) < Version("3.7") and Version(np.__version__) >= Version("2.5"),
    reason="this Triton's interpreter cannot take a loop's bound from this NumPy's arrays",
)
def test_the_interpreted_kernel_equals_the_cpu_product():
    """In a process of its own, since Triton cannot compile once it has interpreted."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("interpreted.py")],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.parametrize("absent", [(), ("columns", "values", "nonzero", "add", "wanted")])
def test_the_kernel_compiles_for_sm_90_with_wide_loads(absent, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from pyg_rec.ops import gpu_product

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, constants = gpu_product.sum_pieces, gpu_product.TILE | dict.fromkeys(absent)
    types = {
        "*i32": "rows starts lengths slots columns",
        "*fp32": "values x add out partials",
        "*i1": "nonzero wanted",
        "i32": "num_pieces width",
        "fp32": "alpha beta",
    }
    kinds = {name: kind for kind, names in types.items() for name in names.split()}
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {name: kinds[name] for name in kernel.arg_names}  # In the arguments' order.
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, name in enumerate(kernel.arg_names)
        if signature[name].startswith("*") or name == "width"
    }
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", 90, 32),
        options={"num_warps": gpu_product.WARPS},
    )
    assert compiled.asm["cubin"]
    assert ".target sm_90" in compiled.asm["ptx"]
    assert "ld.global.v4" in compiled.asm["ptx"]
