PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint bench

demo: .venv/.installed
	$(BIN)/wavemu demo

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8

# A cut of the tests that reaches every dependency, each at the lower bound that pyproject.toml gives.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > build/oldest/bounds.txt
	build/oldest/bin/pip install --quiet --no-compile --requirement build/oldest/bounds.txt hypothesis pytest
	NUMBA_CACHE_DIR=build/oldest/cache build/oldest/bin/pytest -q -k 'not pictures' tests/test_values.py tests/test_map_commands.py \
	    tests/files/test_advice.py tests/files/test_binary_files.py tests/files/test_text_files.py \
	    tests/test_cache.py::test_a_damaged_cache_costs_one_compilation

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(BIN)/python benchmarks/gemm.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
