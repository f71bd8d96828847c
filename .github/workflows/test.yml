name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      # On Linux, PyPI's torch brings gigabytes of CUDA libraries, and the runner has a small disk and no GPU.
      # make installs into this .venv, and keeps the torch that it finds there.
      - name: Install torch for the CPU
        run: |
          python -m venv .venv
          .venv/bin/pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch torchvision
      - run: make test
        env:
          PIP_NO_CACHE_DIR: "1"
