PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint docs

# Tests start many Pythons. With this set, each of them would compile the package and the tests again.
unexport PYTHONDONTWRITEBYTECODE

demo: .venv/.product
	$(BIN)/profadvisor analyze fixtures/counters/scale-matrix.before.raw.csv.gz

# The tests of the reference kernels are left out before they import torch, which takes seconds.
quick: .venv/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m quick --ignore-glob 'tests/test_reference_*'

test: .venv/.tools
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.product
	$(BIN)/profadvisor rules --format markdown > docs/rules.md
	$(BIN)/profadvisor schema > docs/report.schema.json
	$(BIN)/profadvisor schema compare > docs/comparison.schema.json
	$(BIN)/python docs/samples.py

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# The tests use the Triton that the reference kernels were measured with. Its interpreter and Gluon change in each release.
.venv/.tools: .venv/.product
	$(BIN)/pip install -q -e ".[dask,dev,gpu,ncu]" torch==2.13.0 triton==3.6.0 nvidia-cuda-nvrtc
	touch $@
