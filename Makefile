# A thin front for CMake and the scripts.
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
QUESTION ?= What is the capital of France?
export MODEL QUESTION

.PHONY: all deps run test quick lint format clean

all:
	@scripts/build.sh build pippin_command

deps:
	@scripts/install-packages.sh build

run: deps
	@scripts/build.sh build pippin_command
	@printf '> %s\n' "$$QUESTION"
	@build/pippin run --temperature 0 -- "$$MODEL" "$$QUESTION"

test quick lint format:
	@scripts/check.sh $@

clean:
	rm -rf build build-sanitize
