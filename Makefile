PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gpu-check

demo: .venv/installed .venv/cupy
	$(BIN)/python -m train.demo

test: .venv/installed-dev .venv/cupy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

bench: .venv/installed-bench .venv/cupy
	$(BIN)/python -m benchmarks

# PARTS="doctor tests" runs only those, and MINUTES=20 allows more time.
gpu-check: .venv/installed-dev .venv/cupy
	$(BIN)/python -m benchmarks.gpu_check $(PARTS) $(if $(MINUTES),--minutes $(MINUTES))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@ .venv/installed

# The CuPy for torch's build of CUDA, chosen again when torch is replaced. It does not ask for a GPU, since a login
# node or an image's build has none.
.venv/cupy: pyproject.toml $(wildcard .venv/lib/*/site-packages/torch/version.py) | .venv/installed
	extra=$$($(BIN)/python -c 'from streamvid.ops.cuda import extra; print(extra() or "")') && \
	if [ -n "$$extra" ]; then \
		$(BIN)/python -m pip uninstall -qqy cupy-cuda12x cupy-cuda13x && \
		$(BIN)/python -m pip install -q -e ".[$$extra]"; \
	fi
	touch $@
