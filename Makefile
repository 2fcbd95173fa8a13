PYTHON ?= python3
# DVC runs each stage with the `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro check test lint install docs bench

repro: install .git ## Build every task. To build one: make repro TARGET=report@licenses
	.venv/bin/python -m sortgate.task
	.venv/bin/dvc repro $(TARGET)

check: install .git ## Whether dvc.lock is in step with the code and params, and every quality check passes.
	.venv/bin/sortgate check

test: lint ## Tests that share a DVC run stay in one process.
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadgroup

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: install ## After make repro: speed and quality beside the peers. Some of them: make bench ARGS=cold_start
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	.venv/bin/python -m benchmarks.peers $(ARGS)

docs: install ## Rewrite docs/params.md from the settings classes.
	.venv/bin/python docs/params.py > docs/params.md

install: .venv/.installed

# pip would compile every file on one core, and most are libraries' tests and models that nothing imports.
# compileall fails on the few files written for a later Python.
.venv/.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	.venv/bin/python -m compileall -qq -j0 -x '/tests/|/transformers/models/(?!auto)' .venv/lib || true
	touch $@

# DVC needs a repository, and a source archive has none.
.git:
	git init --quiet
