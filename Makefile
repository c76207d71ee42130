PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint bench installs

demo: .venv/base
	$(BIN)/tilewright run examples/matmul.py --machine wormhole

test: .venv/everything
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not vendor"

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/base
	$(BIN)/python -m benchmarks.mesh -k '^gemm' --baselines naive --settings vendor

installs:
	.ci/installs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# Each torch release pins its own Triton, so torch goes first.
.venv/everything: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[all,dev]'
	touch $@ .venv/base
