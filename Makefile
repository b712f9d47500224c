PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS ?= dev
# The stamp names the extras, so that other extras install again.
INSTALLED = $(VENV)/installed-$(EXTRAS)
# MONAI Label, MONAI Deploy, the check of the zoo's zip and both ends of the ranges each have an environment here.
VENVS ?= .venvs
# A version, which uv finds or downloads, or the path of an interpreter.
LOWEST_PYTHON ?= 3.11
HIGHEST_PYTHON ?= 3.14

.PHONY: demo test lint install gpu-check benchmark zip label deploy integration ranges lowest highest
demo: install
	$(BIN)/nexdenoise demo --output demo --overwrite

# Small tensors gain little from a second thread. A file stays with one worker, so its fixtures are built once.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: install
	$(BIN)/pytest -m gpu
	$(BIN)/python scripts/gpu_check.py

benchmark: install
	$(BIN)/pip install --quiet --editable ".[peers]"
	$(BIN)/python scripts/benchmark.py

zip: install
	$(BIN)/python scripts/build_zip.py $(ARGS)

# The two warnings come from Label's dependencies, and do not touch the result.
label: $(VENVS)/label/installed
	exec $(VENVS)/label/bin/python -W "ignore:Failed to load image" -W "ignore:Pydantic serializer" scripts/label_server.py $(ARGS)

# Holoscan asks for a stack of 32 MB.
deploy: $(VENVS)/deploy/installed
	ulimit -s 32768 && exec $(VENVS)/deploy/bin/python scripts/deploy_app.py $(ARGS)

integration: install $(VENVS)/zoo/installed $(VENVS)/label/installed $(VENVS)/deploy/installed
	NEXDENOISE_VENVS="$(abspath $(VENVS))" $(BIN)/pytest tests/integrations -m "integration or not integration"

ranges: lowest highest

lowest: RESOLUTION = lowest-direct
lowest: INTERPRETER = $(LOWEST_PYTHON)
highest: RESOLUTION = highest
highest: INTERPRETER = $(HIGHEST_PYTHON)
# The ranges come from pyproject.toml, since uv does not count a wheel's dependencies as direct.
# Only wheels are taken, since users may have no compiler. The onnx extra would raise the lowest torch.
lowest highest: install
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) $(VENVS)/$@
	$(BIN)/uv pip install --quiet --python $(VENVS)/$@ --resolution $(RESOLUTION) --only-binary :all: \
		--requirements pyproject.toml --extra itk --extra m4raw --extra mrd
	$(BIN)/uv pip install --quiet --python $(VENVS)/$@ --no-deps --reinstall .
	$(VENVS)/$@/bin/python -I scripts/check_install.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@

# Only what the bundle's metadata lists, and not nexdenoise.
$(VENVS)/zoo/installed: configs/metadata.json
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) scripts/bundle_requirements.py > $(@D)/requirements.txt
	$(@D)/bin/pip install --quiet --no-compile --requirement $(@D)/requirements.txt
	touch $@

$(VENVS)/label/installed: requirements/label.txt requirements/label-no-deps.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement requirements/label.txt
	$(@D)/bin/pip install --quiet --no-compile --no-deps --requirement requirements/label-no-deps.txt --editable .
	touch $@

$(VENVS)/deploy/installed: requirements/deploy.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement requirements/deploy.txt --editable .
	touch $@
