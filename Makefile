PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

# Settings go in ARGS: make run ARGS="algo=grpo seed=1"
run: .venv/.run
	$(BIN)/python main.py $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "waa_rl needs Python 3.11 or newer. Name one: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.run
