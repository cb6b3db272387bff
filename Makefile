PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests run with. Set TORCH to choose another version or build.
TORCH ?= torch==2.13.0
BENCHMARKS := nnet3 int8 audio words new_words adaptation streaming streamed_architectures tiling pictures caffe regions targets eight_bits subword padding nmt translate startup
LOWEST ?= $(VENV)/lowest
SOAK ?= .soak
NEED_TORCH := tests/train tests/gpu/test_training.py tests/audio/test_finetune.py tests/nmt tests/subword/toolkits tests/test_docs.py

# Python then compiles the modules that are used, once; pip would take a minute over all of them.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test pytest test-lowest test-release lint oracles record soak bench

demo: $(VENV)/.product
	$(BIN)/seamwise demo

docs: $(VENV)/.product
	$(BIN)/pip install --quiet --group docs
	$(BIN)/mkdocs build --strict

# Side by side, since mypy uses one core.
test: $(VENV)/.development
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# With worksteal, neighbouring tests stay in one process and share their fixtures.
pytest: $(VENV)/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_FLAGS)

# With the oldest release of each dependency that pyproject.toml allows, and without PyTorch.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/python -m uv pip compile --quiet --resolution lowest-direct --extra media \
		--output-file $(LOWEST)/pins.txt pyproject.toml
	$(LOWEST)/bin/python -m uv pip install --quiet --constraint $(LOWEST)/pins.txt \
		--editable ".[media]" hypothesis pytest scipy vosk
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(NEED_TORCH:%=--ignore=%) $(PYTEST_FLAGS)

# Files and programs of each release, after whose commit come the packages that only it needs.
test-release: $(VENV)/.development
	PATH="$(abspath $(BIN)):$$PATH" .ci/check-release 5df4885 kaldi-native-fbank soxr

lint: $(VENV)/.development
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Real Kaldi, Caffe and the other tools that tests compare with. Needs micromamba.
oracles: $(VENV)/.development
	PATH="$(abspath $(BIN)):$$PATH" .ci/install-oracles .oracles

# What real Kaldi and Caffe give for the tests' own models, for checkouts without them.
record: oracles
	rm -rf tests/recorded
	SEAMWISE_RECORD=1 $(BIN)/pytest $$(grep -rlE "kaldi_archive|real_caffe_results" tests --include="test_*.py")

# Random networks against real Kaldi and Caffe, and mutated files. It goes on where it stopped.
soak: oracles
	OMP_NUM_THREADS=1 NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$(abspath $(SOAK))/kernels" \
		$(BIN)/python -m tests.soak $(SOAK) $(SOAK_FLAGS)

bench: $(VENV)/.development
	$(BIN)/pip install --quiet --group bench
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.product
	$(INSTALL) "$(TORCH)"
	$(INSTALL) --editable ".[media,train]" --group dev
	touch $@
