PYTHON ?= python3
BIN := .venv/bin
ARGS ?= --model=MINDSim --output=saved/mindsim --overwrite=true

.PHONY: run test pytest lint compile docs benchmarks-tiny

run: .venv/installed
	$(BIN)/python run_recbole_mindsim.py $(ARGS)

test: .venv/installed
	$(MAKE) -j2 lint pytest

pytest: compile
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Once, so that the tests' processes do not each compile the package, the step and the site's loops.
compile: .venv/installed
	$(BIN)/python -m compileall -q recbole_mindsim
	$(BIN)/python tests/compile_kernels.py

# Builds the manual as a site. Open build/manual/docs/index.html.
docs: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[docs,rl]"
	$(BIN)/sphinx-build --fail-on-warning --quiet --conf-dir docs . build/manual

# Runs each script of benchmarks/ and examples/ once at a tiny size, in a temporary folder.
# For example, TINY_ARGS="--skip ray_speed" leaves one out, and TINY_ARGS=scale runs only that.
benchmarks-tiny: .venv/installed
	$(BIN)/python benchmarks/run_tiny.py $(TINY_ARGS)

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[test]"
	touch $@
