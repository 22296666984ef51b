PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo install test test-all lint

demo: install
	$(BIN)/python train.py +experiment=ssd

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

test: install
	$(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-all: install
	$(BIN)/pytest --quiet -m ""

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
