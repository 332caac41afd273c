PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --model=MINDSim --output=saved/mindsim --overwrite=true

.PHONY: run test

run: .venv/installed
	$(BIN)/python run_recbole_mindsim.py $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n 2 --dist loadgroup

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[test]"
	touch $@
