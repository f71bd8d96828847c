PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench accuracy

install: .venv/.everything

demo: .venv/.product
	$(BIN)/fewlabel demo --out demo-run

# Without cached bytecode, every process that a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

# One thread for each process. Numba, which aeon uses, would otherwise reset torch's count.
test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

bench: install
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/speed.py --images
	$(BIN)/python benchmarks/objectives.py
	$(BIN)/python benchmarks/readers.py
	$(BIN)/python benchmarks/tiling.py
	$(BIN)/python benchmarks/clusters.py

# DATA is a folder that holds the sets that docs/figures.md describes.
accuracy: install
	$(BIN)/python benchmarks/accuracy.py "$(DATA)"
	$(BIN)/python benchmarks/suggestions.py "$(DATA)"
	$(BIN)/python benchmarks/honesty.py
	$(BIN)/python benchmarks/pathology.py "$(DATA)"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[images]"
	touch $@

.venv/.everything: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable ".[dev,images,peers]"
	touch $@ .venv/.product
