# Each target sets up what it needs in a virtual environment of its own.
PINNED := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED) -c '' 2>/dev/null && echo $(PINNED) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(BIN)/deluca-lite compare deep ars ppo lqr --env CartPole-v1 --steps 100k --seeds 10 \
		--out runs/demo --overwrite

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/python experiments/performance.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Needs Python 3.14 or newer. Name one, as in: make demo PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@ $(VENV)/.installed
