PYTHON ?= python3
SUITE ?= quick
RUN ?= reports/$(basename $(notdir $(SUITE)))
PUBLISHED = reports/published/$(notdir $(RUN:/=))
ARGS ?=
BIN := .venv/bin
READY := .venv/.ready
# Tests are small, so a process for each core is faster than threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: setup bench report publish prune docs speed test test-slow test-gpu lint

setup: $(READY)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "uqbench needs Python 3.11 or newer, and '$(PYTHON)' is not that."; \
	  echo "Name one: make setup PYTHON=python3.12"; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

bench: $(READY)
	$(BIN)/uqbench run "$(SUITE)" $(ARGS)

report: $(READY)
	$(BIN)/uqbench report "$(RUN)" $(ARGS)

publish: $(READY)
	$(BIN)/python reports/published/publish.py "$(RUN)" "$(PUBLISHED)" $(ARGS)

prune:
	$(PYTHON) reports/published/prune.py

docs: $(READY)
	$(BIN)/python docs/reference.py

speed: $(READY)
	$(BIN)/python -m uqbench.benchmarks.speed $(ARGS)

test: $(READY)
	$(PYTEST) $(ARGS)

# tests/conftest.py puts the longest files first. xdist would go by their number of tests.
test-slow: $(READY)
	$(PYTEST) --no-loadscope-reorder -m slow $(ARGS)

test-gpu: $(READY)
	$(BIN)/pytest -m gpu $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy uqbench methods datasets benchmarks examples docs
