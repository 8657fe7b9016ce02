# Each target sets up what it needs in a virtual environment, and rebuilds only what has changed.
#
#   make demo          rank a few sentences with MiniLM
#   make test          run the tests; ARGS goes to pytest, and HOTGRAPH_TEST_DEVICE names the device
#   make test-models   compare whole models with ONNX Runtime, transformers and llama.cpp (installs them, and
#                      downloads checkpoints)
#   make test-threads  run the tests that use threads under ThreadSanitizer (needs Linux and GCC)
#   make test-neon     cross-compile for arm64, and test the kernels under qemu-user (needs Debian, and installs both)
#   make test-ray      test hotgraph.ray and its example on a local cluster (installs Ray)
#   make test-metal    test the Metal back end on its emulator (needs Linux, and what .ci/install-clang installs)
#   make test-metal-all  the same, in each scheduling order, and with every op case under ASan
#   make bench         run the benchmarks (installs the same); for example ARGS="--device cpu minilm-b1"
#   make fuzz          fuzz each file reader for FUZZ_SECONDS, under ASan and UBSan (needs Clang and its runtime)
#   make wheel         build the sdist and the wheels into dist/ (needs micromamba); ARGS=3.12 builds one wheel
#   make release-check install them, and a git URL, in clean environments, and run MiniLM in each
#   make lint          ruff, mypy, clang-format, the direction of includes, and clang-tidy
#   make format        reformat the sources

PYTHON ?= python3
VENV ?= .venv
# ON, OFF, or AUTO for wherever nvcc is found.
CUDA ?= AUTO
WERROR ?= OFF
FUZZ_SECONDS ?= 600
FUZZ_FLAGS ?= -O1
FUZZ_TARGETS ?= gguf safetensors onnx
FUZZ_CXX ?= $(or $(shell command -v clang++-19),clang++)

BIN := $(VENV)/bin
BUILD := build/native
FUZZ := build/fuzz
TSAN := build/tsan
NEON := $(abspath build/neon)
NEON_TESTS ?= $(addprefix tests/test_,ops.py cpu.py $(addprefix language_model_,weights.py::test_long_rows \
  weights.py::test_quantizing_at_load_rounds_as_gguf_does attention.py::test_each_type_of_cache \
  sampling.py::test_ties_are_kept_together))
THREAD_TESTS := $(addprefix tests/test_,concurrency.py threads.py pipelining.py state.py cancelling.py streaming.py cores.py)
EMULATOR := $(abspath $(BUILD))/tests/metal
METAL_TESTS := $(addprefix tests/test_,ops.py field_cases.py session.py)
METAL_BACK_END_TESTS := $(addprefix tests/metal/test_,host.py in_place.py long_dispatches.py math_kernels.py queue.py)
METAL_MODEL_TESTS := tests/models/test_metal_emulator.py
TOOLKIT_NVCC := $(firstword $(wildcard $(addsuffix /bin/nvcc,$(CUDA_PATH) $(CUDA_HOME) /usr/local/cuda)))
NVCC := $(if $(filter OFF,$(CUDA)),,$(or $(CUDACXX),$(shell command -v nvcc),$(TOOLKIT_NVCC)))
EXTRAS := llm
ifneq ($(NVCC),)
  EXTRAS := llm,cuda
endif
NATIVE := $(shell find native cuda_src metal_src -type f)
CXX_SOURCES := $(filter %.h %.c %.cpp %.cu %.cuh %.mm %.metal,$(NATIVE) \
  $(shell find tests/native tests/fuzz tests/metal -type f) $(wildcard examples/*))
INSTALLED := $(VENV)/.installed-cuda-$(if $(NVCC),$(CUDA),OFF)-werror-$(WERROR)

.PHONY: install demo test test-threads test-models test-ray bench fuzzers fuzz wheel release-check lint format clean
.PHONY: test-neon metal-emulator test-metal test-metal-all
.NOTPARALLEL:

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/python examples/rank_sentences.py

test: $(INSTALLED) $(VENV)/.has-test
	$(BIN)/python -m pytest $(ARGS)
ifneq ($(NVCC),)
	@# NVRTC compiles the generated kernels without a GPU. With too old an nvcc, the build has no CUDA module.
	if [ -e $(BUILD)/lib/libhotgraph_cuda.so ]; then \
	  $(BIN)/cmake --build $(BUILD) --target hotgraph_test_generated && \
	  $(BUILD)/cuda_src/hotgraph_test_generated $(VENV)/lib/python3*/site-packages/nvidia/cu13/lib; \
	fi
endif

test-models: $(INSTALLED) $(VENV)/.has-test $(VENV)/.has-models $(VENV)/.has-llama-cpp
	$(BIN)/python tests/models/catalog.py seeded trained
	$(BIN)/python -m pytest tests/models tests/test_library.py tests/test_torch.py $(ARGS)

test-ray: $(INSTALLED) $(VENV)/.has-test $(VENV)/.has-ray
	$(BIN)/python -m pytest tests/cluster $(ARGS)

# Python starts without its site hooks, through which the editable install would win over the sanitized package.
test-threads: $(VENV)/.has-build $(VENV)/.has-test
	$(BIN)/cmake -S . -B $(TSAN) -G Ninja --log-level=WARNING -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
	  -DHOTGRAPH_PYTHON=ON -DHOTGRAPH_CUDA=OFF -DPython_EXECUTABLE=$(abspath $(BIN))/python \
	  -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=thread'
	$(BIN)/cmake --build $(TSAN) --target _core
	rm -rf $(TSAN)/package && mkdir $(TSAN)/package && cp -r python/hotgraph $(TSAN)/package
	ln -sf $(abspath $(TSAN))/lib/*.so $(TSAN)/package/hotgraph
	PYTHONPATH=$(abspath $(TSAN))/package:$$(echo $(abspath $(VENV))/lib/python3*/site-packages) \
	  LD_PRELOAD=$$($(CXX) -print-file-name=libtsan.so) OPENBLAS_NUM_THREADS=1 \
	  TSAN_OPTIONS='halt_on_error=1 suppressions=$(CURDIR)/tests/tsan.supp' \
	  $(BIN)/python -S -m pytest --capture=sys $(THREAD_TESTS) $(ARGS)

# Each emulated processor must choose the instruction set that is named beside it.
NEON_CPUS ?= cortex-a53:neon neoverse-n1:neon_dotprod
# What does not depend on the instruction set is left out. qemu cannot start a thread after a fork.
NEON_CHOICE := not (lower_precision or narrower or portable or number_of_threads or callers or forked)
test-neon: $(VENV)/.has-build $(NEON)/site
	$(BIN)/cmake -S . -B $(NEON)/build -G Ninja --log-level=WARNING -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
	  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	  -DCMAKE_CXX_FLAGS='-idirafter $(NEON)/root/usr/include' -DPython_EXECUTABLE=$(NEON)/python \
	  -DPython_INCLUDE_DIR=$(NEON)/root/usr/include/python -DHOTGRAPH_PYTHON=ON -DHOTGRAPH_CUDA=OFF \
	  -DHOTGRAPH_PRECOMPILE=ON -DHOTGRAPH_WERROR=$(WERROR)
	$(BIN)/cmake --build $(NEON)/build --target _core
	rm -rf $(NEON)/site/hotgraph && cp -r python/hotgraph $(NEON)/site && rm -f $(NEON)/site/hotgraph/*.so
	ln -s $(NEON)/build/lib/*.so $(NEON)/site/hotgraph
	for pair in $(NEON_CPUS); do \
	  export QEMU_CPU=$${pair%:*} OPENBLAS_NUM_THREADS=1 && \
	  $(NEON)/python -m hotgraph devices | grep -F "($${pair#*:}," && \
	  $(NEON)/python -m pytest -q $(NEON_TESTS) -k '$(NEON_CHOICE)' $(ARGS) || exit; \
	done

$(NEON)/python:
	tools/arm64-python $(NEON)

$(NEON)/site: tools/requirements/neon.txt | $(NEON)/python $(BIN)/pip
	rm -rf $@
	$(BIN)/pip install --quiet --requirement $< --target $@ --no-compile --only-binary=:all: \
	  $(addprefix --platform=manylinux,2014_aarch64 _2_27_aarch64 _2_28_aarch64) \
	  --python-version=$$($(NEON)/python -c 'import platform; print(platform.python_version())')

metal-emulator: $(INSTALLED)
	$(BIN)/cmake -S . -B $(BUILD) --log-level=WARNING -DHOTGRAPH_METAL_EMULATOR=ON
	$(BIN)/cmake --build $(BUILD) --target metal_tests

METAL_PYTEST = HOTGRAPH_TEST_DEVICE=metal OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal
EMULATED = _HOTGRAPH_METAL_MODULE=$(EMULATOR)/libhotgraph_metal_emulated.so $(METAL_PYTEST)
# Python itself leaks, and a report must get past pytest's capture.
SANITIZED = _HOTGRAPH_METAL_MODULE=$(EMULATOR)/libhotgraph_metal_sanitized.so LD_PRELOAD=$(EMULATOR)/libasan.so \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(METAL_PYTEST) --capture=sys

test-metal test-metal-all: metal-emulator build/pyobjc $(VENV)/.has-test $(VENV)/.has-models $(VENV)/.has-llama-cpp

test-metal:
	$(EMULATED) tests/metal $(METAL_MODEL_TESTS) $(METAL_TESTS) $(ARGS)
	$(SANITIZED) $(METAL_BACK_END_TESTS) tests/test_ops.py::test_case -k 'not unfused' $(ARGS)

test-metal-all:
	HOTGRAPH_EMULATOR_ORDER=forwards $(EMULATED) tests/metal $(METAL_MODEL_TESTS) $(METAL_TESTS) $(ARGS)
	HOTGRAPH_EMULATOR_ORDER=backwards $(EMULATED) $(METAL_BACK_END_TESTS) $(METAL_MODEL_TESTS) $(METAL_TESTS) $(ARGS)
	$(SANITIZED) $(METAL_BACK_END_TESTS) $(METAL_TESTS) $(ARGS)

# Apple's declarations, which a test reads out of this wheel.
build/pyobjc: | $(BIN)/pip
	$(BIN)/pip download --quiet --dest $@ --no-deps --only-binary=:all: --platform macosx_11_0_universal2 \
	  --python-version 3.11 pyobjc-framework-Metal==13.1

bench: $(INSTALLED) $(VENV)/.has-models $(VENV)/.has-llama-cpp
	$(BIN)/python -m benchmarks $(ARGS)

fuzzers: $(VENV)/.has-build
	$(BIN)/cmake -S tests/fuzz -B $(FUZZ) -G Ninja --log-level=WARNING -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
	  -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_CXX_FLAGS='$(FUZZ_FLAGS)'
	$(BIN)/cmake --build $(FUZZ) --target $(addprefix fuzz_,$(FUZZ_TARGETS))

# An input that fails is left in $(FUZZ), and those that reached new code are kept for the next run.
fuzz: fuzzers $(INSTALLED) $(VENV)/.has-test
	PYTHONPATH=tests $(BIN)/python tests/fuzz/seeds.py $(FUZZ)/seeds
	for target in $(FUZZ_TARGETS); do \
	  mkdir -p $(FUZZ)/corpus/$$target && \
	  $(FUZZ)/fuzz_$$target -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=60 -verbosity=0 -print_funcs=0 \
	    -print_final_stats=1 -artifact_prefix=$(FUZZ)/$$target- $(FUZZ)/corpus/$$target $(FUZZ)/seeds/$$target || exit; \
	done

wheel:
	$(PYTHON) -m tools.release.build $(ARGS)

release-check:
	$(PYTHON) -m tools.release.build
	SKBUILD_CMAKE_DEFINE=HOTGRAPH_WERROR=$(WERROR) $(PYTHON) -m tools.release.check $(ARGS)

lint: $(INSTALLED) $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(BIN)/python tools/check_includes.py
	@# clang-tidy cannot read the precompiled headers, and without them it also finds missing includes.
	mkdir -p build/tidy && sed 's/ -Winvalid-pch.*cmake_pch\.hxx//' $(BUILD)/compile_commands.json >build/tidy/compile_commands.json
	$(BIN)/run-clang-tidy.py -quiet -hide-progress -clang-tidy-binary $(BIN)/clang-tidy -p build/tidy \
	  '^$(CURDIR)/(native|cuda_src|metal_src)/.*\.cpp$$'

format: $(VENV)/.has-lint
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_SOURCES)

clean:
	rm -rf build $(VENV)/.installed-*

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("hotgraph needs Python 3.10 or newer: set PYTHON" if sys.version_info < (3, 10) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: tools/requirements/%.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --requirement $<
	@touch $@

# pip compiles llama.cpp for this machine, which takes a few minutes even without the parts that go unused here.
$(VENV)/.has-llama-cpp: export CMAKE_ARGS = -DLLAVA_BUILD=OFF \
  -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/tools/llama_cpp_library_only.cmake

# An editable install: the Python sources are used in place, and the build folder is kept.
$(INSTALLED): $(VENV)/.has-build pyproject.toml CMakeLists.txt $(wildcard cmake/*) $(NATIVE)
	@echo "Building hotgraph $(if $(NVCC),with CUDA,for the CPU). The first build takes a few minutes."
	@rm -f $(VENV)/.installed-*
	PATH="$(abspath $(BIN)):$$PATH" $(if $(NVCC),CUDACXX="$(NVCC)") \
	  $(BIN)/pip install --quiet --no-build-isolation --editable '.[$(EXTRAS)]' \
	  --config-settings=build-dir=$(BUILD) \
	  --config-settings=cmake.define.HOTGRAPH_CUDA=$(CUDA) \
	  --config-settings=cmake.define.HOTGRAPH_PRECOMPILE=ON \
	  --config-settings=cmake.define.HOTGRAPH_WERROR=$(WERROR)
	@touch $@
