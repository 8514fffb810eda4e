PYTHON ?= python3
BIN := .venv/bin
EXTRAS := cpu,onnx,export,serve,tune,parquet,tensorboard,dev

.PHONY: install demo test lint parity bench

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
	test -f runs/demo/job.yaml || $(BIN)/palm init --example runs/demo
	$(BIN)/palm train runs/demo/job.yaml --overwrite
	$(BIN)/palm predict runs/demo/run --text "book a table in lisbon for friday"
	@echo "These scores come from a small model-written sample: they show the machinery, not quality."

test: install
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy palm paddlepalm benchmarks
	$(BIN)/mypy heads backbones readers
	$(BIN)/lint-imports --no-logo

parity: .venv/.peers
	$(BIN)/python -m pytest --quiet -m parity tests/parity

bench: .venv/.peers
	$(BIN)/python -m benchmarks.training
