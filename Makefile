# A thin front for CMake and the scripts.
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
QUESTION ?= What is the capital of France?
# docs/reference/accuracy.md says what each format loses.
QUANTIZE ?= int8
PACKAGE ?= build/releases/$(lastword $(subst /, ,$(MODEL)))/$(QUANTIZE).mlpackage
PREFIX ?= /usr/local
export PREFIX MODEL QUESTION QUANTIZE PACKAGE

.PHONY: install deb wheel all deps run swift-example test quick lint format coverage same-bits fuzz bench clean

all:
	@scripts/build.sh build pippin_installable

deps:
	@scripts/install-packages.sh build

run: deps
	@scripts/build.sh build pippin_command
	@build/pippin convert --quantize "$$QUANTIZE" --force --output "$$PACKAGE" -- "$$MODEL"
	@build/pippin validate --against "$$MODEL" -- "$$PACKAGE"
	@printf '\n> %s\n' "$$QUESTION"
	@build/pippin run --temperature 0 -- "$$PACKAGE" "$$QUESTION"

# RELEASE is a folder that `convert` wrote. For a decision model, QUESTION is a request or its file. Make would expand
# a dollar sign in it.
swift-example: override QUESTION := $(value QUESTION)
swift-example:
	@scripts/build.sh build pippin_shared >&2
	@scripts/swift-example.sh "$$RELEASE" "$$QUESTION"

test quick lint format:
	@scripts/check.sh $@

# ARGS are pytest's.
coverage:
	@scripts/coverage.sh $(ARGS)

# Compares logits and converted packages with those of the commit BASE. ARGS are pytest's.
BASE ?= HEAD
same-bits:
	@scripts/same-bits.sh $(BASE) $(ARGS)

# ARGS: [--seconds N] [--corpus FOLDER] [TARGET...]
fuzz:
	@scripts/install-packages.sh test
	@scripts/fuzz.sh $(ARGS)

# docs/reference/performance.md lists what ARGS may hold.
bench:
	@scripts/install-packages.sh test
	@scripts/build.sh build all -DPIPPIN_TESTS=ON
	@venv=$$(scripts/python-env.sh full) && "$$venv/bin/python" bench/run.py $(ARGS)

install: all
	@cmake --install build --prefix "$$PREFIX"

# These two write to build/dist/.
deb:
	@scripts/install-packages.sh package
	@scripts/build.sh build pippin_installable
	@cpack --config build/CPackConfig.cmake

wheel:
	@scripts/install-packages.sh package
	@packaging/wheel.sh

clean:
	rm -rf build build-sanitize build-coverage build-fuzz
