PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install -q -c constraints.txt -e
# One thread per test process, so that the processes do not compete for cores.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

.PHONY: demo test test-package lint doc bench

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is required: run make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $(VENV)/.installed-runtime $@

demo: $(VENV)/.installed-runtime
	$(BIN)/python -m benchmarks demo $(if $(DATA_DIR),--data-dir "$(DATA_DIR)")

test: $(VENV)/.installed-dev
	$(PYTEST)

test-package: $(VENV)/.installed-dev
	.ci/check-package $(abspath $(BIN))/python

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

doc: $(VENV)/.installed-dev $(if $(DOWNLOAD),$(VENV)/.installed-examples)
	$(BIN)/sphinx-build -q --fail-on-warning doc doc/_build

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks
