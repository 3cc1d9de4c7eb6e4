PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint benchmark

demo: $(VENV)/.installed
	$(BIN)/fmripredict --demo demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto -m "not slow"

test-all: $(VENV)/.installed-test
	$(BIN)/pytest -n auto

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
