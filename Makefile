PYTHON ?= python3
BIN := .venv/bin
# The tests are many small programs, which threads only slow down.
export OMP_NUM_THREADS := 1

.PHONY: demo test wheel benchmarks

demo: .venv/installed
	$(BIN)/rpi-opt reproduce inventory --quick

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto

wheel: .venv/installed-dev
	bash .ci/check-wheel $(BIN)/python

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints-dev.txt -e ".[deep,cluster,dev]"
	touch $@ .venv/installed
