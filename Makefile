PYTHON ?= python3
BIN := .venv/bin
EXTRAS := cpu,onnx,export,serve,tune,parquet,tensorboard,dev

.PHONY: install demo test lint device parity bench

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	$(BIN)/python -c "from palm.kernels import choose_kernels; choose_kernels()"
	touch $@

# PyTorch is large, and only the comparisons with it need it.
.venv/.peers: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[parity]"
	touch $@

demo: install
	mkdir -p runs/tickets
	cp examples/tickets/* runs/tickets
	test -f runs/tickets/job.yaml || (cd runs/tickets && ../../$(BIN)/palm init tickets.csv --labels teams.txt -o job.yaml)
	$(BIN)/palm train runs/tickets/job.yaml tasks.tickets.train=runs/tickets/labelled.csv output=runs/tickets/v1 --overwrite
	$(BIN)/palm evaluate runs/tickets/v1 runs/tickets/test.csv
	$(BIN)/palm predict runs/tickets/v1 --text "I was charged for a plan that I cancelled"
	@echo "These scores come from a small model-written sample: they show the machinery, not quality."

test: install
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy palm paddlepalm benchmarks
	$(BIN)/mypy heads backbones readers
	$(BIN)/lint-imports --no-logo

device: install
	$(BIN)/python -m tests.devices --quiet

parity: .venv/.peers
	$(BIN)/python -m pytest --quiet -m parity tests/parity

bench: .venv/.peers
	$(BIN)/python -m benchmarks.training
