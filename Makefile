PYTHON ?= python3
# What pip installs first, so that nothing else picks the build. For another one, override it:
# make demo TORCH='torch --index-url URL', with the URL that pytorch.org gives for that build.
TORCH ?= torch==2.13.0
# A folder with wheels of torch-scatter and torch-sparse. Without one they are compiled, slowly.
WHEELS ?=
# The environment of `make test-floors`. One that exists already is used as it is.
FLOORS ?= .venv/floors
BIN := .venv/bin
# Apart from the other packages, so that `make test` shows that nothing needs them.
ADDONS := .venv/addons
WITH_ADDONS := PYTHONPATH='$(abspath $(ADDONS))' $(BIN)/python
# By default, xdist keeps the files with the fewest tests for last, and some of those are the slowest.
IN_PARALLEL := -n 2 --dist loadfile --no-loadscope-reorder
# These start torchrun, pip or Triton's interpreter, which takes longer than what they check.
INTEGRATION := tests/training/distributed tests/plugin tests/gpu/test_kernel.py

.PHONY: demo test test-integration test-pretend-gpu test-sparse test-releases test-installs
.PHONY: test-floors lint reference bench bench-quick gpu test-gpu bench-gpu

demo: .venv/.base
	$(BIN)/python examples/demo.py
	@echo 'For a table of your own: source .venv/bin/activate && pyg-rec --help'

# One thread a process, since torch's threads spin while they wait. Tests of threads set their own.
# Many tests start a Python process, and each would compile the package if no bytecode is written.
test: .venv/.dev
	$(BIN)/python -m compileall -q pyg_rec
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q $(IN_PARALLEL) $(INTEGRATION:%=--ignore=%)

test-integration: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q $(IN_PARALLEL) $(INTEGRATION)

# The CUDA tests, on a CPU that keeps track of where each tensor would be.
test-pretend-gpu: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 -p tests.gpu.pretend \
		tests/gpu/test_cuda.py tests/gpu/test_steps.py

test-sparse: $(ADDONS)/.done
	$(WITH_ADDONS) -c 'import torch_scatter, torch_sparse'
	$(WITH_ADDONS) -m pytest -q tests -k 'sparse or subgraphs or test_conv'
	$(WITH_ADDONS) -m benchmarks.speed --quick --out $(ADDONS)/out
	$(WITH_ADDONS) -m benchmarks.subgraphs --quick --out $(ADDONS)/out

# Programs and files of earlier releases. Their sparse examples run once the add-ons are installed.
test-releases: .venv/.dev
	OMP_NUM_THREADS=1 $(WITH_ADDONS) -m pytest -q --slow tests/releases

# The wheel and a git URL in new environments, with no extra and with each extra alone.
test-installs: .venv/.dev
	OMP_NUM_THREADS=1 TORCH="$(TORCH)" WHEELS='$(WHEELS)' \
		$(BIN)/python -m pytest -q -rs --slow tests/installs

# The tests, with each `>=` of pyproject.toml read as `==`. Those releases need Python 3.11 or 3.12.
test-floors: | $(FLOORS)
	grep -oE '[a-z.-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install -q -c $(FLOORS)/floors.txt -e '.[dev]'
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR='$(abspath $(FLOORS))/numba' \
		$(FLOORS)/bin/python -m pytest -q $(IN_PARALLEL)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.dev
	$(BIN)/python docs/reference.py build/reference

# The add-ons are among the peers once `make test-sparse` has installed them.
bench: .venv/.dev
	$(WITH_ADDONS) -m benchmarks.speed

bench-quick: .venv/.dev
	$(BIN)/python -m benchmarks.quick

# These use PYTHON as it is, since a machine with a card has its own build of torch.
gpu: test-gpu bench-gpu

test-gpu:
	$(PYTHON) -m pytest -q tests/gpu tests/training/distributed -k 'gpu or nccl'

bench-gpu:
	$(PYTHON) -m benchmarks.gpu

.venv/.base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'This needs Python 3.11 or later. Name one: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(TORCH)
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(FLOORS):
	$(PYTHON) -m venv $@

$(ADDONS)/.done: | .venv/.dev
	$(BIN)/pip install -q --no-deps --no-build-isolation --upgrade --target $(ADDONS) \
		$(if $(WHEELS),--no-index --find-links '$(WHEELS)') torch-scatter torch-sparse
	touch $@
