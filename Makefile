# Every target sets up what it needs. Only Python 3.10 or newer and make are assumed.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
# On Linux, point pip at PyTorch's CPU index to be spared the CUDA libraries, which nothing here uses.
TORCH ?= torch==2.13.0

.PHONY: demo test test-quick test-peers lint soak bench docs

demo: $(VENV)/.runtime
	$(VENV)/bin/releasebuild -C specs/demo

# More workers than cores, since many tests wait for the disk or for a signal.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(os.cpu_count() + 2)')
test: $(VENV)/.test
	$(VENV)/bin/pytest -n $(WORKERS)

test-quick: $(VENV)/.test
	$(VENV)/bin/pytest -m 'not slow'

test-peers: $(PEERS)/.peers
	$(PEERS)/bin/pytest -n auto tests/peers

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The seeded tests again, with other seeds.
SEEDS ?= 1 2 3 4 5
soak: $(VENV)/.test
	for seed in $(SEEDS); do RELEASEBUILD_TEST_SEED=$$seed $(VENV)/bin/pytest -n $(WORKERS) || exit; done

# Some of it: make bench JOBS="pack dataset" ROUNDS=3
ROUNDS ?= 5
bench: $(PEERS)/.peers
	PYTHONPATH=tests $(PEERS)/bin/python tests/benchmarks/run.py --rounds $(ROUNDS) $(JOBS)

docs: $(VENV)/.runtime
	$(VENV)/bin/python docs/generate.py

# Dependency groups need pip 25.1.
$(VENV)/pyvenv.cfg $(PEERS)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pip>=25.1'

$(VENV)/.runtime: pyproject.toml | $(VENV)/pyvenv.cfg
	$(VENV)/bin/pip install --quiet --editable .
	$(VENV)/bin/python -m compileall -q src
	touch $@

$(VENV)/.test: $(VENV)/.runtime
	$(VENV)/bin/pip install --quiet --group test
	touch $@

$(VENV)/.lint: $(VENV)/.test
	$(VENV)/bin/pip install --quiet --group lint
	touch $@

# torch has an environment of its own, so that `make test` shows the product working without it.
$(PEERS)/.peers: pyproject.toml | $(PEERS)/pyvenv.cfg
	$(PEERS)/bin/pip install --quiet '$(TORCH)'
	$(PEERS)/bin/pip install --quiet --editable . --group test --group peers
	touch $@
