BIN := .venv/bin
# uv finds or downloads the Python version in .python-version. If uv is not on PATH, it is installed into .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt

.PHONY: demo test lint constraints

demo: .venv/has-package
	$(BIN)/memory-engine demo

test: .venv/has-dev-tools
	$(BIN)/memory-engine warmup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/has-dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the latest versions that pyproject.toml allows.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --extra dev --no-header --no-annotate \
		--python-version $(shell cat .python-version) --output-file constraints.txt pyproject.toml

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/has-package: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	@echo "Installing into .venv. The first run downloads several gigabytes."
	$(INSTALL) --editable .
	touch $@

.venv/has-dev-tools: .venv/has-package
	$(INSTALL) --editable '.[dev]'
	touch $@
