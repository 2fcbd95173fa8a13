PYTHON ?= python3
# DVC runs each stage with the `python` on PATH.
export PATH := $(CURDIR)/.venv/bin:$(PATH)

# The tests that need no extra.
BASE_TESTS = tests/test_base.py tests/test_released.py::test_bundle_of_a_release_gives_the_decisions_that_it_gave \
	$(addprefix tests/,inputs/test_conll.py inputs/test_reader.py runtime/test_decision.py \
	runtime/test_text.py runtime/test_windows.py)

.PHONY: repro check test lowest lint install docs bench

repro: install .git ## Build every task. To build one: make repro TARGET=report@licenses
	.venv/bin/python -m sortgate.task
	.venv/bin/dvc repro $(TARGET)

check: install .git ## Whether dvc.lock is in step with the code and params, and every quality check passes.
	.venv/bin/sortgate check

test: lint ## Tests that share a DVC run stay in one process.
	.venv/bin/python -m compileall -qq pipeline # Else, with PYTHONDONTWRITEBYTECODE, each command that a test starts compiles it.
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadgroup

lowest: ## The base install's tests, in .venv-lowest, at the lowest versions that pyproject.toml allows.
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print('\n'.join(project['dependencies']).replace('>=', '=='))" > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check -c .venv-lowest/constraints.txt . hypothesis pytest
	.venv-lowest/bin/pytest $(BASE_TESTS)

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: install ## After make repro: speed and quality beside the peers. Some of them: make bench ARGS=cold_start
	.venv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[bench]'
	.venv/bin/pip install --quiet --disable-pip-version-check --no-deps tracer-llm==0.3.3 # It would hold numpy back.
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
