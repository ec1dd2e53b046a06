# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo check test test-triton lint docs

demo: $(VENV)/.core
	$(BIN)/wfstdec decode --predictors nmt:demo-derivation,nmt:demo-plain -i examples/demo.ja

check: $(VENV)/.dev
	$(PYTEST) -m "not slow and not triton"

test: $(VENV)/.dev
	$(PYTEST) -m "not triton"

test-triton: $(VENV)/.gpu
	$(PYTEST) -m triton --dist load

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p wfstdec
	$(BIN)/lint-imports --no-cache --no-logo

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) -e '.[all,dev,kenlm]'
	@touch $@

$(VENV)/.gpu: $(VENV)/.dev
	$(INSTALL) -e '.[gpu]'
	@touch $@

$(VENV)/.docs: $(VENV)/.core
	$(INSTALL) -e '.[docs]'
	@touch $@
