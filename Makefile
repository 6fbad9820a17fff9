PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= .venv-floors
# The tests are many small programs, which threads only slow down.
export OMP_NUM_THREADS := 1

.PHONY: demo test floors wheel benchmarks

demo: .venv/installed
	$(BIN)/rpi-opt reproduce inventory --quick

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto

# The tests again, with each dependency at the oldest version that pyproject.toml allows.
floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest -q $(TESTS)

wheel: .venv/installed-dev
	bash .ci/check-wheel $(BIN)/python

benchmarks: .venv/installed-dev
	$(BIN)/pip install --quiet -e ".[benchmarks]"
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints-dev.txt -e ".[deep,cluster,dev]"
	touch $@ .venv/installed

# torch keeps the development pin: its other releases bring gigabytes of CUDA.
$(FLOORS)/installed: pyproject.toml constraints-dev.txt
	$(PYTHON) -m venv $(FLOORS)
	grep -oE '"[][a-z0-9-]+>=[0-9.]+' pyproject.toml | grep -v -e torch -e setuptools \
		| sed -E 's/^"//; s/(\[.*\])?>=/==/' >$(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install --quiet -c constraints-dev.txt -c $(FLOORS)/pins.txt \
		-e ".[deep,cluster,dev]"
	touch $@
