# A front for CMake. Each target first installs what it needs and the machine lacks.

VENV ?= .venv
# Apart, since its packages are large and hold others back to old versions.
ECOSYSTEM_VENV ?= .venv-ecosystem
BUILD ?= build
CMAKE_FLAGS ?=
# Passed on to the script behind a benchmark or `make verify`, and to pytest or ctest by the test targets.
ARGS ?=
# For `make test-device` and `make bench-device`.
DEVICE ?= opencl
# For `make fuzz`, which takes the targets' names as ARGS: how long each runs.
FUZZ_SECONDS ?= 60
# `SETUP=:` installs nothing.
SETUP ?= scripts/setup

export VENV ECOSYSTEM_VENV
# ONNX Runtime, which tests and benchmarks compare with, would upload events in the background.
export ORT_DISABLE_TELEMETRY := 1
PYTHON := $(abspath $(VENV))/bin/python
CONFIGURE := cmake -S . -B "$(BUILD)" -G Ninja --log-level=WARNING -DSLUICE_PYTHON=ON \
	-DPython_EXECUTABLE="$(PYTHON)" $(CMAKE_FLAGS)
WITH_TESTS := -DSLUICE_TESTS=ON $(if $(filter x86_64,$(shell uname -m)),-DSLUICE_TEST_NEON=ON)
SLUICE := $(abspath $(BUILD))/sluice
IN_BUILD := PYTHONPATH="$(abspath $(BUILD))/python" SLUICE_EXECUTABLE="$(SLUICE)"

.PHONY: all test test-ecosystem sanitize demo bench bench-budget bench-scheduler bench-channel
.PHONY: bench-startup bench-training verify operators lint format clean
.PHONY: test-device bench-device
.PHONY: bench-server test-training demo-training test-faults
.PHONY: test-packages test-clang test-aarch64
.PHONY: abi coverage fuzz bench-scaling bench-operators
.NOTPARALLEL:

all:
	@$(SETUP) build
	$(CONFIGURE)
	cmake --build "$(BUILD)" --target sluice sluice_shared sluice_python

test:
	@$(SETUP) test
	$(CONFIGURE) $(WITH_TESTS)
	cmake --build "$(BUILD)"
	cd "$(BUILD)" && ctest --output-on-failure --parallel 2
	$(IN_BUILD) "$(PYTHON)" -m pytest -q -n 2 --dist loadfile $(ARGS)

test-ecosystem: all
	@$(SETUP) ecosystem
	$(IN_BUILD) "$(abspath $(ECOSYSTEM_VENV))/bin/python" -m pytest -q tests/ecosystem $(ARGS)

test-training: all
	@$(SETUP) bench
	$(IN_BUILD) "$(PYTHON)" -m pytest -q -s tests/training $(ARGS)

test-faults:
	@$(SETUP) test
	$(CONFIGURE) $(WITH_TESTS)
	cmake --build "$(BUILD)" --target sluice sluice_python fault_sweep
	$(IN_BUILD) SLUICE_FAULT_SAMPLE=0 "$(PYTHON)" -m pytest -q -s tests/python/test_faults.py $(ARGS)

test-packages:
	@$(SETUP) packages
	PYTHONPATH=tests/python "$(PYTHON)" -m pytest -q tests/packages $(ARGS)

test-clang:
	@$(SETUP) clang
	$(MAKE) test SETUP=: BUILD="$(BUILD)-clang" \
		CMAKE_FLAGS="-DCMAKE_C_COMPILER=clang -DSLUICE_WERROR=ON $(CMAKE_FLAGS)"

test-aarch64:
	@$(SETUP) aarch64
	scripts/fetch-arm64-cmocka "$(BUILD)-aarch64/cmocka"
	cmake -S . -B "$(BUILD)-aarch64" -G Ninja --log-level=WARNING --no-warn-unused-cli \
		-DSLUICE_TESTS=ON -DSLUICE_WERROR=ON -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64-linux-gnu.cmake \
		-DCMAKE_PREFIX_PATH="$(abspath $(BUILD))-aarch64/cmocka/usr" $(CMAKE_FLAGS)
	cmake --build "$(BUILD)-aarch64"
	cd "$(BUILD)-aarch64" && ctest --output-on-failure --parallel 2 $(ARGS)

test-device: export SLUICE_BACKENDS = $(abspath $(BUILD))
test-device:
	@$(SETUP) test
	$(CONFIGURE) $(WITH_TESTS)
	cmake --build "$(BUILD)" --target sluice sluice_python test_device_conformance test_net_stress
	"$(BUILD)/tests/test_device_conformance" "$(DEVICE)"
	SLUICE_STRESS_DEVICE="$(DEVICE)" "$(BUILD)/tests/test_net_stress"
	$(IN_BUILD) SLUICE_TEST_DEVICE="$(DEVICE)" "$(PYTHON)" -m pytest -q \
		tests/python -k "test_devices or on_a_device" $(ARGS)

sanitize:
	@$(SETUP) test
	scripts/sanitize address "$(BUILD)-address" $(CMAKE_FLAGS)
	scripts/sanitize thread "$(BUILD)-thread" $(CMAKE_FLAGS)

coverage:
	@$(SETUP) coverage
	scripts/coverage "$(BUILD)-coverage" $(CMAKE_FLAGS)

fuzz: all
	@$(SETUP) fuzz
	$(IN_BUILD) scripts/fuzz "$(BUILD)-fuzz" "$(FUZZ_SECONDS)" $(ARGS)

demo: all
	@$(SETUP) demo
	$(IN_BUILD) "$(PYTHON)" examples/demo.py

demo-training: all
	@$(SETUP) demo
	$(IN_BUILD) "$(PYTHON)" examples/train_digits.py --output "$(BUILD)/training"
	$(IN_BUILD) "$(PYTHON)" examples/fine_tune_text.py --output "$(BUILD)/training"

bench: all
	@$(SETUP) bench
	"$(PYTHON)" bench/models.py
	$(CC) -O2 -march=native -ffp-contract=fast bench/limits.c -pthread -o "$(BUILD)/limits"
	$(IN_BUILD) "$(PYTHON)" bench/speed.py --sluice "$(SLUICE)" --limits "$(BUILD)/limits" $(ARGS)

bench-device: all
	@$(SETUP) bench
	$(IN_BUILD) "$(PYTHON)" bench/devices.py --device "$(DEVICE)" $(ARGS)

bench-startup: all
	@$(SETUP) bench
	$(IN_BUILD) "$(PYTHON)" bench/startup.py --sluice "$(SLUICE)" $(ARGS)

bench-training: all
	@$(SETUP) bench
	$(IN_BUILD) "$(PYTHON)" bench/training.py $(ARGS)

bench-scaling: all
	@$(SETUP) test
	"$(PYTHON)" bench/scaling.py --sluice "$(SLUICE)" $(ARGS)

bench-operators: all
	@$(SETUP) test
	$(IN_BUILD) "$(PYTHON)" bench/operators.py $(ARGS)

bench-budget: all
	@$(SETUP) bench
	"$(PYTHON)" bench/budget.py --sluice "$(SLUICE)" $(ARGS)

bench-scheduler: all
	@$(SETUP) scheduler
	$(CC) -O2 -Iinclude bench/wavefront/sluice.c "$(BUILD)/libsluice.a" -lm -pthread \
		-o "$(BUILD)/wavefront-sluice"
	$(CXX) -O3 -DNDEBUG -std=c++17 bench/wavefront/tbb.cpp -ltbb -pthread -o "$(BUILD)/wavefront-tbb"
	$(IN_BUILD) "$(PYTHON)" bench/scheduler.py --programs "$(BUILD)" $(ARGS)

bench-server: all
	@$(SETUP) bench
	$(IN_BUILD) "$(PYTHON)" bench/server.py --sluice "$(SLUICE)" $(ARGS)

bench-channel: all
	@$(SETUP) bench
	$(CC) -O2 -Iinclude bench/channel.c "$(BUILD)/libsluice.a" -lm -pthread -o "$(BUILD)/bench-channel"
	$(IN_BUILD) "$(PYTHON)" bench/channel.py --program "$(BUILD)/bench-channel" $(ARGS)

verify: all
	@$(SETUP) bench
	"$(PYTHON)" bench/models.py
	$(IN_BUILD) "$(PYTHON)" bench/verify.py $(ARGS)

operators:
	@$(SETUP) test
	$(CONFIGURE) $(WITH_TESTS)
	cmake --build "$(BUILD)" --target test_graph_manual
	"$(BUILD)/tests/test_graph_manual" --write

abi:
	@$(SETUP) test
	"$(PYTHON)" tests/python/abi.py

lint:
	@$(SETUP) lint
	$(CONFIGURE) $(WITH_TESTS)
	"$(PYTHON)" scripts/lint.py --build "$(BUILD)"

format:
	@$(SETUP) format
	"$(PYTHON)" scripts/lint.py --format

clean:
	rm -rf "$(BUILD)" $(foreach kind,address thread fuzz coverage lint clang aarch64,"$(BUILD)-$(kind)")
