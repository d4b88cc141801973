# Each target sets up its own virtual environment first.
# The core also runs on Python 3.15. The tests need onnxruntime, which has no build for it.
comma := ,
find_python = $(shell for name in python3.14 python3.15 python3 python; do \
	$$name -c 'import sys; sys.exit(not $(1))' 2>/dev/null && echo $$name && break; done)
require = $(or $(PYTHON),$(call find_python,$(1)),\
	$(error Python $(2) is needed. Get it with `uv python install 3.14`, or name it with PYTHON=/path/to/python))
VENV ?= .venv
BIN := $(VENV)/bin
# The tests' oracle for torch files, and a real trainer for the hook. On Linux, PyPI's build brings several gigabytes of CUDA libraries.
TORCH ?= torch rsl-rl-lib
# uv unpacks those on every core. It does not read pip's configuration, so pip is used if that names an index, or if uv fails.
install = { ! $(BIN)/python -m pip config list | grep -qF .index-url= && \
	$(BIN)/uv pip install --python $(BIN)/python --quiet --upgrade $(1); } || \
	$(BIN)/python -m pip install --quiet --no-compile --upgrade $(1)
# The tests' environment is installed without bytecode, so each process would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint bench clean

run: $(VENV)/.core
	$(BIN)/python -m mjx_gauge.stress --batch 4096 $(ARGS)

test: lint
	$(BIN)/python -m pytest -n auto --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m bench.speed $(ARGS)

clean:
	rm -rf $(VENV) .jax_cache dist

# With an NVIDIA driver, the CUDA build of JAX is installed too.
$(VENV)/.core: pyproject.toml
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || \
		$(call require,sys.version_info >= (3$(comma) 14),3.14 or later) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade --editable ".[plot$$(nvidia-smi -L >/dev/null 2>&1 && echo ,cuda)]"
	touch $@

# XLA's GPU compiler goes beside the environment's packages, where JAX finds it only when a test asks for it.
$(VENV)/.dev: pyproject.toml
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null || \
		$(call require,sys.version_info[:2] == (3$(comma) 14),3.14) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade uv
	$(call install,$(TORCH) --editable '.[all$(comma)dev]')
	[ "$$(uname)" != Linux ] || $(call install,--no-deps --target $(VENV)/cuda-plugin jax-cuda13-pjrt jax-cuda13-plugin)
	touch $@ $(VENV)/.core
