PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint benchmark docs lock

demo: $(VENV)/.installed
	$(BIN)/fmripredict --demo demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow" $(ARGS)

test-all: $(VENV)/.installed-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

benchmark: $(VENV)/.installed-benchmark
	@$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.installed
	$(BIN)/python -c "from bids_app.settings.parser import options_page; \
		print(options_page(), end='')" > docs/options.md

# The container's dependencies.
lock: $(VENV)/.installed-lint
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --universal \
		--extra dask --extra validator setup.cfg --output-file container/requirements.lock

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
