PYTHON ?= python3
BIN := .venv/bin

VERL_ENV ?= .venv-verl
FLASH_ATTN ?= 1

# Later wheels of torch are built for CUDA 13, which a driver before 580 cannot run.
TORCH = $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | awk -F. 'NR == 1 && /^[0-9]/ && $$1 < 580 { print "\"torch<2.11\"" }')

.PHONY: run test test-long lint verl-env windows-python guest-kernel

# Settings go in ARGS: make run ARGS="algo=grpo seed=1"
run: .venv/.run
	$(BIN)/python main.py $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not long" $(ARGS)

test-long: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m long $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The interpreter of backend=verl. flash-attn comes only with a GPU that can run it.
verl-env: CAPABILITY = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9]+\.' | sort -n | head -1 | cut -d. -f1)
verl-env: FLASH = $(and $(filter-out 0,$(FLASH_ATTN)),$(filter-out 3 5 6 7,$(CAPABILITY)))
verl-env:
	$(if $(shell test -x "$(VERL_ENV)/bin/pip" && echo made),"$(VERL_ENV)/bin/python",$(PYTHON)) requirements/check_machine.py $(if $(CAPABILITY),gpu) $(if $(FLASH),flash-attn)
	test -x "$(VERL_ENV)/bin/pip" || $(PYTHON) -m venv "$(VERL_ENV)"
	"$(VERL_ENV)/bin/pip" install -r requirements/verl-gpu.txt
	$(if $(FLASH),"$(VERL_ENV)/bin/pip" install wheel ninja && "$(VERL_ENV)/bin/pip" install --no-build-isolation flash-attn==2.8.3)

# The Python that the tests run under Wine, with what WAA's guest server imports. It needs micromamba.
# The folder lib would hide Lib from Wine. pip cannot build for another platform, so the wheels are made first.
windows-python: .venv/.dev
	rm -rf .venv-windows
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-windows" --platform win-64 --channel conda-forge python=3.10
	rm -rf .venv-windows/lib
	$(BIN)/pip wheel --no-deps --wheel-dir .venv-windows/wheels -r requirements/windows-sources.txt
	$(BIN)/pip install --target .venv-windows/Lib/site-packages --platform win_amd64 --python-version 3.10 --only-binary :all: --no-deps .venv-windows/wheels/*.whl
	$(BIN)/pip install --target .venv-windows/Lib/site-packages --platform win_amd64 --python-version 3.10 --only-binary :all: -r requirements/windows.txt

# The kernel of the small guest that the tests boot in QEMU. It is unpacked, and not installed. It needs Debian.
guest-kernel:
	rm -rf .venv-kernel && mkdir .venv-kernel
	cd .venv-kernel && apt-get download -qq $$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $$2; exit }') && dpkg -x *.deb . && rm *.deb

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "waa_rl needs Python 3.11 or newer. Name one: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e . $(TORCH)
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]' $(TORCH)
	touch $@ .venv/.run
