PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test
BIN := $(abspath $(VENV))/bin
INSTALLER := $(BIN)/python -m pip install
READY := $(VENV)/.installed-$(EXTRAS)
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench

demo: $(READY)
	@echo 'To use the commands that follow: source $(VENV)/bin/activate'
	$(BIN)/positions demo

# ALL=1 adds the slow tests, and those that start servers, daemons and a browser.
test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(if $(ALL),--all)

lint:
	$(MAKE) --no-print-directory $(VENV)/.installed-dev EXTRAS=dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/run.py

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALLER) --quiet --editable '.[$(EXTRAS)]'
	touch $@
