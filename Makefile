PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
NEW_ENOUGH := import sys; sys.version_info >= (3, 11) or sys.exit("attncore needs Python 3.11 or \
	later, not %d.%d; try: make PYTHON=python3.11" % sys.version_info[:2])

unexport PYTHONDONTWRITEBYTECODE  # or every kernel and worker compiles attncore afresh

.PHONY: book test test-slow test-lowest test-triton lint check-site chapters benchmark

book: $(INSTALLED)  ## Execute every chapter, and build the site
	$(BIN)/attncore build

test: $(INSTALLED)  ## pytest, with nbval on the chapters and on a notebook that trains
	$(BIN)/pytest --nbval --nbval-current-env -n 2 --dist loadscope tests book $(PYTEST_FLAGS)

test-slow: $(INSTALLED)  ## The slowest tests, which `make test` skips
	$(BIN)/pytest -n 2 --slow -m slow $(PYTEST_FLAGS)

test-lowest: .venv-lowest/.installed  ## The library's tests, on the lowest versions that it declares
	.venv-lowest/bin/pytest tests/test_metrics.py tests/test_sparsify.py tests/nn/test_gat.py \
		tests/nn/test_kernels.py tests/data/own/test_formats.py tests/lab/test_own_chapter.py \
		tests/lab/test_exhibits.py tests/released

test-triton: .venv/.triton  ## The Triton kernels, interpreted and compiled, with no GPU
	TRITON_INTERPRET=1 $(BIN)/pytest tests/nn/with_triton.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-site: $(INSTALLED)  ## Open every page in Chromium
	$(BIN)/pytest tests/book/test_browser.py --site

chapters: $(INSTALLED)  ## Refresh the committed chapters' outputs, and the README's results
	ATTNCORE_STORE=$$(mktemp -d) $(BIN)/attncore build  # on the published records alone
	cp _build/notebooks/*.ipynb book/
	$(BIN)/python book/readme.py
	$(BIN)/python book/reference.py

benchmark: .venv/.triton .venv-dgl/.installed  ## The guide's figures on speed; it needs idle cores
	$(BIN)/python -m benchmarks.comparison
	$(BIN)/python -m benchmarks.epochs
	$(BIN)/python -m benchmarks.accelerated
	$(BIN)/python -m benchmarks.speed --dgl-python .venv-dgl/bin/python

# A .venv that another Python made is kept if it is new enough, and otherwise made again.
$(INSTALLED): requirements.txt pyproject.toml
	@$(BIN)/python -c '$(NEW_ENOUGH)' 2> /dev/null && test -x $(BIN)/pip || \
		{ $(PYTHON) -c '$(NEW_ENOUGH)' && $(PYTHON) -m venv --clear .venv; }
	$(BIN)/pip install --quiet $(PIP_FLAGS) -r requirements.txt -e ".[dev]"
	touch $@

.venv-lowest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet -e . pytest hypothesis nbformat \
		$$(sed -n '/^dependencies/,/^formats/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/')
	touch $@

.venv/.triton: $(INSTALLED)
	$(BIN)/pip install --quiet -e ".[triton]"
	touch $@

.venv-dgl/.installed: requirements.txt
	$(PYTHON) -m venv .venv-dgl
	.venv-dgl/bin/pip install --quiet $$(grep '^torch==' requirements.txt) dgl==1.1.3 "numpy<2" packaging
	touch $@
