PYTHON ?= python3
# Installed first, so that nothing else picks the build. Override it for another one.
TORCH ?= torch==2.13.0
# A folder with wheels of torch-scatter and torch-sparse. Without one they are compiled, slowly.
WHEELS ?=
BIN := .venv/bin
# Apart from the other packages, so that `make test` shows that nothing needs them.
ADDONS := .venv/addons
WITH_ADDONS := PYTHONPATH='$(abspath $(ADDONS))' $(BIN)/python

.PHONY: demo test test-sparse lint reference bench bench-quick

demo: .venv/.base
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -q

test-sparse: $(ADDONS)/.done
	$(WITH_ADDONS) -c 'import torch_scatter, torch_sparse'
	$(WITH_ADDONS) -m pytest -q tests -k 'sparse or subgraphs or test_conv'
	$(WITH_ADDONS) -m benchmarks.speed --quick --out $(ADDONS)/out
	$(WITH_ADDONS) -m benchmarks.subgraphs --quick --out $(ADDONS)/out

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
