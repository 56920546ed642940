PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Most tests wait on other processes, so more of them run at once than there are cores.
TEST_PROCESSES ?= 4
export PATH := $(BIN):$(PATH):$(CURDIR)/.venv/tools/bin
# Tests start hundreds of processes, and without bytecode each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo demo-learning test test-systemd pytest check protos

install: .venv/base.done

demo: .venv/base.done
	@$(BIN)/edgebroker demo

demo-learning: .venv/train.done
	@$(BIN)/edgebroker demo-learning

test:
	@$(MAKE) --no-print-directory --jobs 2 .venv/tools.done .venv/dev.done
	@$(MAKE) --no-print-directory --jobs 2 check pytest

# Idle math threads spin, on cores that other tests need.
pytest: .venv/tools.done .venv/dev.done
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadfile -rsfE

test-systemd: .venv/dev.done
	sh scripts/test-systemd.sh

check: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

protos: .venv/dev.done
	$(BIN)/python scripts/generate_protos.py

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base.done: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(PIP) --editable .
	@touch $@

.venv/train.done: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(PIP) --editable '.[train]'
	@touch $@

.venv/dev.done: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(PIP) --no-compile --editable '.[train,kubernetes,dev]'
	@touch $@

.venv/tools.done: .venv/pyvenv.cfg scripts/install-test-tools.sh
	sh scripts/install-test-tools.sh $(CURDIR)/.venv/tools
	@touch $@
