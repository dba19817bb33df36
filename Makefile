PYTHON ?= python3
BIN := .venv/bin
CONSOLE := agent/console
NPM := npm --prefix $(CONSOLE) --no-audit --no-fund

# Each of these files is touched when its packages have been installed. Running sandboxd needs
# the first two. The tests, linters and benchmarks need the DEV ones on top.
PYTHON_PACKAGES := .venv/installed
CONSOLE_PACKAGES := $(CONSOLE)/node_modules/.installed
PYTHON_DEV_PACKAGES := .venv/installed-dev
CONSOLE_DEV_PACKAGES := $(CONSOLE)/node_modules/.installed-dev

# $(call step,TITLE,NAME,COMMAND) prints one line, and sends the command's output to .logs/NAME.log.
# On a terminal the line grows by a dot every two seconds. A failure shows the end of the log.
# The command gets no input, as nobody would see its questions. TITLE must have no comma or
# double quote.
define step
@mkdir -p .logs; printf 'sandboxd: %s.' "$(1)" >&2; \
if [ -t 2 ]; then \
  while sleep 2 && kill -0 $$$$ 2>/dev/null; do printf . >&2; done & dots=$$!; \
else dots=; fi; \
($(3)) </dev/null >.logs/$(2).log 2>&1; status=$$?; \
[ -z "$$dots" ] || kill $$dots; echo >&2; \
if [ $$status != 0 ]; then \
  { echo "sandboxd: That failed. The end of .logs/$(2).log:"; tail -n 15 .logs/$(2).log; } >&2; \
  exit $$status; \
fi
endef

.PHONY: setup console run test test-long lint bench bench-interfaces bench-keeping bench-load eval dev

setup: $(PYTHON_PACKAGES)
	@$(BIN)/sandboxd setup

# Without Node.js all else still works, and the console's page says what to install.
console:
	@if command -v npm >/dev/null; then $(MAKE) -s $(CONSOLE)/dist/index.html; fi

run: setup console
	@$(BIN)/sandboxd serve

# Prepares for tests and benchmarks. It compiles the source as pip does for an installed copy, so
# that commands start as quickly even where Python is told to write no bytecode.
dev: setup $(PYTHON_DEV_PACKAGES)
	@$(BIN)/python -m compileall -q agent/sandboxd_agent sandboxd

# On a new machine, the tools are installed and the linters run while the image is being built.
# Three workers keep two cores busy, as tests often wait. They take the files in the order that
# tests/conftest.py gives. Without --no-loadscope-reorder, files with many tests would go first.
test:
	@$(MAKE) --no-print-directory --jobs 2 --output-sync=target dev lint
	@$(MAKE) --no-print-directory console
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-long: dev
	$(BIN)/pytest -m long

lint: $(PYTHON_DEV_PACKAGES) $(CONSOLE_DEV_PACKAGES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m sandboxd_agent.openapi >$(CONSOLE)/openapi.json
	npm --prefix $(CONSOLE) run --silent check

bench: dev .venv-peers/installed
	$(BIN)/python -m benchmarks $(ROWS)

bench-interfaces bench-keeping bench-load: bench-%: dev
	$(BIN)/python -m benchmarks.$*

eval: dev .eval/venv/installed
	$(BIN)/python -m benchmarks.eval $(AGENTS)

$(PYTHON_PACKAGES): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "sandboxd needs Python 3.11 or later with venv (Debian: apt-get install python3-venv)."; \
	  exit 1; }
	$(call step,Installing Python packages into .venv,pip, \
	  $(PYTHON) -m venv .venv && $(BIN)/pip install --constraint constraints.txt --editable .)
	@touch $@

$(PYTHON_DEV_PACKAGES): $(PYTHON_PACKAGES)
	$(call step,Installing the Python tools for tests and linting,pip-dev, \
	  $(BIN)/pip install --constraint constraints.txt --editable '.[dev]')
	@touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(call step,Installing the sandboxes that the benchmarks compare with,pip-peers, \
	  $(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --requirement $<)
	@touch $@

.eval/venv/installed: benchmarks/eval/requirements.txt
	$(call step,Installing the agents that the evaluation compares with,pip-eval, \
	  $(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --requirement $<)
	@touch $@

$(CONSOLE_PACKAGES): $(CONSOLE)/package-lock.json
	$(call step,Installing the console's packages,npm,$(NPM) ci --omit=dev)
	@touch $@

$(CONSOLE_DEV_PACKAGES): $(CONSOLE_PACKAGES)
	$(call step,Installing the console's tools for tests and linting,npm-dev, \
	  $(NPM) install --include=dev --no-save)
	@touch $@

$(CONSOLE)/dist/index.html: $(CONSOLE_PACKAGES) $(CONSOLE)/index.html $(shell find $(CONSOLE)/src -type f)
	$(call step,Building the console,console,$(NPM) run build)
