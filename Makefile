PYTHON ?= python3
BIN := .venv/bin

CONSOLE := agent/console

.PHONY: setup console run test test-long lint bench bench-interfaces bench-keeping bench-load eval compiled

setup: .venv/installed
	@$(BIN)/sandboxd setup

# Without Node.js all else still works, and the console's page says what to install.
console:
	@if command -v npm >/dev/null; then $(MAKE) -s $(CONSOLE)/dist/index.html; fi

run: setup console
	@$(BIN)/sandboxd serve

test: compiled console lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-long: compiled
	$(BIN)/pytest -m long

lint: .venv/installed $(CONSOLE)/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m sandboxd_agent.openapi >$(CONSOLE)/openapi.json
	npm --prefix $(CONSOLE) run --silent check

bench: compiled .venv-peers/installed
	$(BIN)/python -m benchmarks $(ROWS)

bench-interfaces bench-keeping bench-load: bench-%: compiled
	$(BIN)/python -m benchmarks.$*

eval: setup .eval/venv/installed
	$(BIN)/python -m benchmarks.eval $(AGENTS)

# As in an installed copy, also where Python is told to write no bytecode.
compiled: setup
	@$(BIN)/python -m compileall -q agent/sandboxd_agent sandboxd

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "sandboxd needs Python 3.11 or later with venv (Debian: apt-get install python3-venv)."; \
	  exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --requirement $<
	@touch $@

.eval/venv/installed: benchmarks/eval/requirements.txt
	$(PYTHON) -m venv .eval/venv
	.eval/venv/bin/pip install --quiet --requirement $<
	@touch $@

$(CONSOLE)/node_modules: $(CONSOLE)/package-lock.json
	npm --prefix $(CONSOLE) ci --no-audit --no-fund
	@touch $@

$(CONSOLE)/dist/index.html: $(CONSOLE)/node_modules $(shell find $(CONSOLE)/src -type f)
	npm --prefix $(CONSOLE) run --silent build
