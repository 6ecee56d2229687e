# Each target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# PyPI's torch for Linux brings 3 GB of CUDA. A pip that has an index of its own is left to it.
TORCH_CPU := https://download.pytorch.org/whl/cpu
export ORT_DISABLE_TELEMETRY := 1
# Packages are installed without bytecode, so each process of a test would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-numpy1 lint bench

demo: $(READY)
	$(BIN)/edgefl demo

# Many tests mostly wait for a broker or a browser, so four workers suit two cores.
test: $(READY)
	$(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# A Jetson's onnxruntime-gpu holds a device to NumPy 1.26.
test-numpy1: $(READY)
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target .venv/numpy1 numpy==1.26.4 ml_dtypes==0.5.4
	PYTHONPATH=.venv/numpy1 $(BIN)/pytest -q -n 2 --dist loadfile tests/device/data/formats tests/device/data/test_tables.py tests/device/tasks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! $(BIN)/pip config list | grep -Eq '\.(index-url|extra-index-url|no-index)='; then \
		$(BIN)/pip install --quiet --no-compile --no-deps -c constraints.txt --index-url $(TORCH_CPU) torch torchvision; fi
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[coordinator,cluster,firmware,dev]"
	touch $@
