PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install browser demo test checks pytest bench gpu accuracy robustness

install: .venv/.everything

demo: .venv/.product
	$(BIN)/fewlabel demo --out demo-run

# Without cached bytecode, every process that a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

test:
	$(MAKE) --jobs=2 install browser
	$(MAKE) --jobs=2 checks pytest

# For the tests of the pages, which skip without one. It is installed only as root, so nobody is asked for a password.
BROWSERS := chromium chromium-browser google-chrome chromium-headless-shell
browser:
ifeq ($(strip $(foreach it,$(BROWSERS),$(shell command -v $(it)))),)
	-if [ "$$(id -u)" = 0 ] && command -v apt-get; then apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --yes --no-install-recommends chromium-headless-shell; fi
endif

checks:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One thread for each process. Numba would otherwise reset torch's count.
pytest:
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# DATA, if given, is as for `accuracy`.
bench: .venv/.rivals
	$(BIN)/python benchmarks/objectives.py
	$(BIN)/python benchmarks/scale.py $(if $(DATA),"$(DATA)/ptbxl-full")
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/readers.py
	$(BIN)/python benchmarks/tiling.py
	$(BIN)/python benchmarks/clusters.py
	$(BIN)/python benchmarks/large_reports.py
	$(if $(DATA),$(BIN)/python benchmarks/same_score.py "$(DATA)")

# Every test and figure that needs a GPU. The scores need DATA.
gpu: .venv/.rivals
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'"
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/objectives.py --device cuda
	$(if $(DATA),$(BIN)/python benchmarks/accuracy.py "$(DATA)")

# DATA is a folder that holds the sets that docs/figures.md describes.
accuracy: .venv/.rivals
	$(BIN)/python benchmarks/accuracy.py "$(DATA)"
	$(BIN)/python benchmarks/suggestions.py "$(DATA)"
	$(BIN)/python benchmarks/honesty.py
	$(BIN)/python benchmarks/pathology.py "$(DATA)"

robustness: install
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/damage.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[images]"
	touch $@

.venv/.everything: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable ".[dev,images,peers]"
	touch $@ .venv/.product

.venv/.rivals: .venv/.everything
	$(BIN)/pip install --editable ".[rivals]"
	touch $@
