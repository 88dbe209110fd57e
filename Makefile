PYTHON ?= python3
# Installed first, so that nothing else picks the build. Override it for another one.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint bench bench-quick

demo: .venv/.base
	$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/python -m pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed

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
