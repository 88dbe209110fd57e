PYTHON ?= python3
# Installed first, so that nothing else picks the build. Override it for another one.
TORCH ?= torch==2.13.0
# A folder with wheels of torch-scatter and torch-sparse. Without one they are compiled, slowly.
WHEELS ?=
BIN := .venv/bin
# Apart from the other packages, so that `make test` shows that nothing needs them.
ADDONS := .venv/addons

.PHONY: demo test test-sparse lint bench bench-quick

demo: .venv/.base
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -q

test-sparse: $(ADDONS)/.done
	PYTHONPATH=$(ADDONS) $(BIN)/python -c 'import torch_scatter, torch_sparse'
	PYTHONPATH=$(ADDONS) $(BIN)/python -m pytest -q tests/sparse tests/nn/test_conv.py
	PYTHONPATH=$(ADDONS) $(BIN)/python -m benchmarks.speed --quick --out $(ADDONS)/out
	PYTHONPATH=$(ADDONS) $(BIN)/python -m benchmarks.subgraphs --quick --out $(ADDONS)/out

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(ADDONS)/.done
	PYTHONPATH=$(ADDONS) $(BIN)/python -m benchmarks.speed

bench-quick: .venv/.dev
	$(BIN)/python -m benchmarks.quick

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q '$(TORCH)'
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(ADDONS)/.done: | .venv/.dev
	$(BIN)/pip install -q --no-deps --no-build-isolation --upgrade --target $(ADDONS) \
		$(if $(WHEELS),--no-index --find-links '$(WHEELS)') torch-scatter torch-sparse
	touch $@
