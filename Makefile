# Each target sets up what it needs in .venv. All it takes is Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BIN := $(VENV)/bin

PLUGIN_PROJECTS := $(wildcard plugins/*/pyproject.toml)
PLUGINS := $(PLUGIN_PROJECTS:/pyproject.toml=)
INSTALL := $(BIN)/python -m pip install --quiet --editable
# After the core, so that pip never looks elsewhere for the streamrec that they need.
INSTALL_PLUGINS := $(BIN)/python -m pip install --quiet $(addprefix --editable ./,$(PLUGINS))

# Tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo kernels test test-install test-faults bench lint format docs clean

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

demo: $(VENV)/.runtime ## Watch recommendations follow a user's ratings; FILE=... uses your own
	@$(BIN)/streamrec demo $(if $(FILE),"$$FILE")
	@echo
	@echo "To put streamrec on your PATH first: . $(BIN)/activate"

kernels: $(VENV)/.dev ## Compile the usual kernels, so that no two test processes both do
	$(BIN)/python deploy/precompile.py

test: kernels ## Run the tests on all cores, the plugins' too; ARGS=... goes to pytest
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --dist worksteal tests $(wildcard plugins/*/tests) $(ARGS)

test-install: $(VENV)/.dev ## Install a wheel and the last commit elsewhere, and run the demo there
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m install tests/test_install.py tests/test_plugin_wheels.py

test-faults: $(VENV)/.dev ## Kill workers, mix in 1,000 other faults, and soak memory
	KILLS=100 SOAK_ROUNDS=200 $(BIN)/python -m pytest -s tests/worker/test_kills.py tests/server/test_run.py
	FAULTS=1000 $(BIN)/python -m pytest -s tests/worker/test_mixed_faults.py

bench: ## Time streamrec beside its peers; DATA=... holds the real sets, ARGS=--help says more
	@$(MAKE) --silent VENV=$(BENCH_VENV) $(BENCH_VENV)/.peers >&2
	@$(BENCH_VENV)/bin/python -m benchmarks.suite $(if $(DATA),--data "$$DATA") $(ARGS)

lint: $(VENV)/.dev ## Check style, formatting, types and the import contract
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --exclude '/(tests|build)/' streamrec $(PLUGINS)
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

docs: $(VENV)/.dev ## Write the commands' help and output into README.md and docs/reference/cli.md
	$(BIN)/python -m tests.cli.reference

clean: ## Remove the environment and the tools' caches
	rm -rf $(VENV) $(BENCH_VENV) build dist .hypothesis .*_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("streamrec needs Python 3.11 or later; name one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml $(PLUGIN_PROJECTS) | $(BIN)/pip
	@echo "Installing streamrec in $(VENV), which takes a minute the first time"
	$(INSTALL) .
	$(INSTALL_PLUGINS)
	@touch $@

$(VENV)/.dev: pyproject.toml $(PLUGIN_PROJECTS) | $(BIN)/pip
	@echo "Installing streamrec and its development tools in $(VENV)"
	$(INSTALL) '.[dev]'
	$(INSTALL_PLUGINS)
	@touch $@ $(VENV)/.runtime

$(VENV)/.peers: benchmarks/requirements.txt benchmarks/peers.txt pyproject.toml $(PLUGIN_PROJECTS) | $(BIN)/pip
	@echo "Installing streamrec and its peers in $(VENV), which takes some minutes the first time"
	$(INSTALL) . --requirement benchmarks/requirements.txt
	$(INSTALL_PLUGINS)
	@# One at a time, as a peer that does not install here costs only its own rows.
	-grep -v '^#' benchmarks/peers.txt | xargs -L 1 $(BIN)/python -m pip install --quiet --constraint benchmarks/requirements.txt
	@touch $@
