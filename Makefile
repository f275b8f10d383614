PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
TOOLS := .venv/.tools
PIP := $(BIN)/python -m pip install --quiet --prefer-binary
# Tests and benchmarks share few cores, where threads of linear algebra only wait for each other.
ONE_THREAD := OPENBLAS_NUM_THREADS=1
BENCHMARKS ?= run_time scale labels throughput bill oversized report site admission \
	verdicts settle_power labelling audit resolve request_log hooks startup splitting recheck \
	model_changes decision_rule trim hf_scoring

# Their newest releases have no wheels for Intel Macs or macOS 13, so on a Mac pip picks the newest
# that has one.
FREE_ON_MACS := onnxruntime|cryptography|torch
# No one release of these installs on every platform and patch of Python that we support.
UNPINNED := llvmlite|numba|soupsieve

# Without compiled modules, every command would start several times more slowly.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help install tools hf run site serve rerun test lint docs lock bench bench-search fuzz clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Create .venv from the lock file

# Importing compiles the modules that are used. Compiling all the others would add 80 MB.
$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP) --no-compile --constraint requirements.lock --editable '.[openai]'
	@$(BIN)/python -c 'import anthropic, openai, typer, loop.optimize.commands, site_builder.building'
	@touch $@

tools: $(TOOLS) ## Add what the tests, the linters and the benchmarks need

$(TOOLS): $(INSTALLED)
	$(PIP) --constraint requirements.lock --editable '.[dev]'
	@touch $@

hf: install ## Add transformers and torch, for --model hf:ID
	$(PIP) --constraint requirements.lock --editable '.[hf]'

run: install ## Run the loop. Takes TASK=, MODEL= and ARGS=
	$(BIN)/loop run $(if $(TASK),"$(TASK)") $(if $(MODEL),--model "$(MODEL)") $(ARGS)

site: install ## Build public/ from the logs in runs/
	$(BIN)/loop-site build

serve: install ## Preview the site, rebuilding as logs grow
	$(BIN)/loop-site serve

rerun: hf ## Check a sample of the showcase's answers against SmolLM3-3B. Takes ROWS=
	$(BIN)/loop rerun runs/showcase.jsonl --rows $(or $(ROWS),20)

test: tools ## Run the tests
	$(ONE_THREAD) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: tools ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: tools ## Regenerate the command reference and the log's JSON Schema
	$(BIN)/python -m tests.cli.reference
	$(BIN)/python -m loop.runlog.schema > docs/log-format.schema.json

lock: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear .venv
	$(PIP) --editable '.[dev,hf]'
	$(BIN)/python -m pip freeze --exclude-editable | grep -v -E '^($(UNPINNED))==' \
		| sed -E 's/\+cpu$$//; /^($(FREE_ON_MACS))==/s/$$/; sys_platform != "darwin"/' > requirements.lock

bench: tools hf ## Measure speed and memory against their targets
	@missed=; for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name || missed="$$missed $$name"; \
	done; test -z "$$missed" || { echo "Missed:$$missed"; exit 1; }

bench-search: tools ## Compare the search with GEPA. Takes ARGS=
	$(ONE_THREAD) $(BIN)/python -m benchmarks.search compare $(ARGS)

fuzz: tools ## Feed each parser damaged input for ten minutes. Takes ARGS=
	$(BIN)/python -m fuzz $(ARGS)

clean: ## Remove .venv and the tools' caches. Logs and the built site stay
	rm -rf .venv node_modules build dist .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache
