PYTHON ?= python3
BIN := .venv/bin
# The tests' networks are too small to use a second thread, so each core gets a process.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: env demo lint test test-slow

env: .venv/.ready

# py-rattler installs conda packages from plain Python, so the host needs no conda program.
.venv/.ready: environment.yml setup.py
	$(PYTHON) -m pip install --quiet --upgrade --target .installer py-rattler pyyaml
	PYTHONPATH=.installer $(PYTHON) tools/create_env.py environment.yml .venv
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	rm -rf .installer
	@# It installs no bytecode, and a host that forbids writing any would compile PyTorch at every start.
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c "import domain_adapt.workflows.train_net, torch.distributed.run, torch.utils.tensorboard"
	touch $@

demo: env
	$(BIN)/python tools/demo.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(PYTEST) -m "not slow"

test-slow: env
	$(PYTEST) -m slow
