#!/usr/bin/env bash
# Usage: fuzz.sh [--seconds N] [--corpus FOLDER] [TARGET...]
# Fuzzes each target in turn (default: all, ten minutes each) under ASan and UBSan. A later run resumes from FOLDER,
# which also gets the findings, each target's output, and a line for each run in log.tsv. See docs/internals/fuzzing.md.
set -euo pipefail
seconds=600 corpus=
while (($#)); do
    case $1 in
    --seconds) seconds=$2 ;;
    --corpus) corpus=$(mkdir -p "$2" && cd "$2" && pwd) ;;
    *) break ;;
    esac
    shift 2
done
cd "$(dirname "$0")/.."
corpus=${corpus:-$PWD/.cache/fuzz}
programs=build-fuzz/tests/fuzz

if ! command -v clang >/dev/null; then
    echo "Fuzzing needs Clang and its runtime; on Debian: clang libclang-rt-dev" >&2
    exit 1
fi
[[ -f build-fuzz/CMakeCache.txt ]] || export CC=clang
scripts/build.sh build-fuzz fuzzer -DPIPPIN_TESTS=ON -DPIPPIN_FUZZ=ON -DPIPPIN_SANITIZE=address,undefined
scripts/build.sh build-fuzz fuzz_replay

mkdir -p "$corpus"
[[ -f $corpus/log.tsv ]] || printf 'time\ttarget\tcpu_seconds\tinputs\tfindings\n' >"$corpus/log.tsv"
status=0
TIMEFORMAT='%U %S'
targets=${*:-$("$programs/fuzz_replay" --list)}
for target in $targets; do
    folder=$corpus/$target
    mkdir -p "$folder"/{inputs,findings}
    "$programs/fuzz_replay" --seeds "$target" "$folder/inputs"
    # A template may honestly work for 100 million steps, which takes a minute when instrumented.
    options=(-max_total_time="$seconds" -timeout="$([[ $target == jinja ]] && echo 300 || echo 30)" -print_final_stats=1)
    times=$({ time PIPPIN_FUZZ_TARGET=$target ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
        "$programs/fuzzer" "${options[@]}" -artifact_prefix="$folder/findings/" "$folder/inputs" \
        >"$folder/output.txt" 2>&1; } 2>&1) || status=1
    cpu=$(awk '{ printf "%.0f", $1 + $2 }' <<<"$times")
    inputs=$(awk '/number_of_executed_units/ { print $2 }' "$folder/output.txt")
    findings=$(awk '/Test unit written to/ && !/slow-unit/ { print $NF }' "$folder/output.txt")
    printf '%s\t%s\t%s\t%s\t%s\n' "$(date -u +%FT%TZ)" "$target" "$cpu" "$inputs" "${findings:-none}" | tee -a "$corpus/log.tsv"
done
exit $status
