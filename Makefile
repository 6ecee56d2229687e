# Each target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# PyPI's torch for Linux brings 3 GB of CUDA. A pip that has an index of its own is left to it.
TORCH_CPU := https://download.pytorch.org/whl/cpu
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint bench

demo: $(READY)
	$(BIN)/edgefl demo

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist loadfile $(PYTEST_ARGS)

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
