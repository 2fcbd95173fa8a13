PYTHON ?= python3
# DVC runs each stage with the `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro test lint install docs

repro: install .git ## Build every task. To build one: make repro TARGET=report@licenses
	.venv/bin/python -m sortgate.task
	.venv/bin/dvc repro $(TARGET)

test: lint
	.venv/bin/pytest

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: install ## Rewrite docs/params.md from the settings classes.
	.venv/bin/python docs/params.py > docs/params.md

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# DVC needs a repository, and a source archive has none.
.git:
	git init --quiet
