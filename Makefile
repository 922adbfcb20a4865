PYTHON ?= python3
VENV ?= .venv
find_python = $(firstword $(wildcard $(shell pyenv root 2>/dev/null)/versions/$(1)*/bin/python) python$(1))
# The newest peers need Python 3.12.
BENCH_PYTHON ?= $(call find_python,3.12)
BENCHMARKS ?= tree_batches tree_calls tree_more estimators language networks dependence interfaces features files
# This release has a build without CUDA's gigabytes.
TORCH ?= torch==2.13.0

.PHONY: demo test test-frameworks test-lowest test-3.13 coverage lint docs bench bench-gpu

demo: $(VENV)/.core
	$(VENV)/bin/whyso demo

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest -n 2

# These libraries are large and slow to import, so `make test` skips their tests.
test-frameworks: .venv-frameworks/.test
	.venv-frameworks/bin/python -m pytest tests/test_jax.py tests/test_onnx.py
	.venv-frameworks/bin/python -m pytest tests/test_docs.py -k frameworks
	for backend in jax tensorflow torch; do \
		KERAS_BACKEND=$$backend .venv-frameworks/bin/python -m pytest tests/test_keras.py || exit; \
	done

# Every lower bound of pyproject.toml, pinned. The packages that have no bound are as new as those allow.
test-lowest: .venv-lowest/.test
	.venv-lowest/bin/python -m pytest -n 2

test-3.13:
	$(MAKE) test PYTHON=$(call find_python,3.13) VENV=.venv-3.13

# Numba kernels run as machine code and are not traced, so the report lists their lines as missing.
coverage: $(VENV)/.test
	$(VENV)/bin/python -m pytest -n 2 --cov=whyso --cov-report=term-missing:skip-covered

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# Writes build/site. The pages are copied in the repository's layout, so links resolve both there and on GitHub.
docs: $(VENV)/.docs
	rm -rf build/pages
	mkdir -p build/pages
	cp -R README.md CHANGELOG.md CONTRIBUTING.md docs build/pages
	PATH="$(abspath $(VENV))/bin:$$PATH" zensical build --clean --strict

bench: .venv-bench/.peers .venv-pyxai/.peers $(VENV)/.test
	cd benchmarks && for name in $(BENCHMARKS); do ../.venv-bench/bin/python $$name.py || exit; done
	cd benchmarks && ../$(VENV)/bin/python documents.py
	cd benchmarks && ../.venv-pyxai/bin/python proofs.py

# The environment needs what each script's docstring names.
bench-gpu:
	cd benchmarks && $(PYTHON) gpu_trees.py && $(PYTHON) gpu_networks.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.docs: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[docs]'
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*,dask,llm,spark,test-torch]' $(TORCH)
	touch $@

.venv-frameworks/.test: pyproject.toml
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet --editable '.[test,test-frameworks]' $(TORCH)
	touch $@

.venv-lowest/.test: pyproject.toml
	$(call find_python,3.11) -m venv --clear .venv-lowest
	grep -v '^requires-python' pyproject.toml | grep -oE '[a-z0-9-]+(\[[a-z0-9]+\])?>=[0-9.]+' \
		| sed -E 's/\[.*\]//; s/>=/==/' | sort -u > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/constraints.txt \
		--editable '.[test,dask,image,llm,spark,test-torch]'
	touch $@

.venv-bench/.peers: pyproject.toml
	$(BENCH_PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --upgrade --editable '.[test,dask,llm,spark]' shap shapiq woodelf_explainer
	.venv-bench/bin/python -m pip install --quiet captum mllm-shap==0.8.0
	touch $@

# PyXAI brings its own XGBoost, so it gets an environment to itself.
.venv-pyxai/.peers: pyproject.toml
	$(BENCH_PYTHON) -m venv .venv-pyxai
	.venv-pyxai/bin/python -m pip install --quiet --editable . pandas pyxai==2.0.1
	.venv-pyxai/bin/python -m pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
