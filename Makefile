PYTHON ?= python3
BIN := .venv/bin
# Choosing half of the steps shows both methods at work. train.py itself keeps them all.
ARGS ?= --admit-fraction 0.5

.PHONY: install train test

install: .venv/installed

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

train: install
	$(BIN)/python train.py $(ARGS)

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2
