"""Masks beside llguidance's, on MaskBench's schemas, and a model's speed with a schema and without one."""

import json
import os
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bindings import library, open_model
from paired import in_turn
from processes import BenchError
from results import Record
from setting import Setting
from tokenizer_case import vocabulary_folder

SAMPLE, REPLIES = 1000, 100
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "mood": {"enum": ["happy", "sad"]},
    },
    "required": ["name", "age", "mood"],
    "additionalProperties": False,
}
EXAMPLE = {"schema": PERSON, "tests": [{"valid": True, "data": {"name": "Ada", "age": 36, "mood": "happy"}}]}

Step = Callable[[int], bool]  # Computes a mask, and takes the token if that allows it.
Start = Callable[[], tuple[Step, Callable[[], bool]]]  # Gives a new matcher's step, and its test for a complete text.


def our_compiler(setting: Setting, tokenizer: Path) -> Callable[[Any], Start | None]:
    from support.matchers import Engine, Matcher, RefusedError

    engine = Engine(library(setting.pippin), tokenizer)

    def compile_schema(schema: Any) -> Start | None:
        try:
            grammar = engine.schema(schema)
        except RefusedError:
            return None
        return lambda: ((matcher := Matcher(grammar)).step, matcher.complete)

    return compile_schema


def their_compiler(tokenizer: Path) -> Callable[[Any], Start | None]:
    import llguidance
    import numpy as np

    vocabulary = llguidance.LLTokenizer(
        str(tokenizer), eos_token=json.loads(tokenizer.read_bytes())["added_tokens"][0]["id"]
    )
    words = np.zeros((vocabulary.vocab_size + 31) // 32, np.uint32)
    address = words.ctypes.data

    def compile_schema(schema: Any) -> Start | None:
        first = llguidance.LLMatcher(vocabulary, json.dumps({"grammars": [{"json_schema": schema}]}), log_level=0)

        def start() -> tuple[Step, Callable[[], bool]]:
            matcher = first.deep_copy()

            def step(token: int) -> bool:
                matcher.unsafe_compute_mask_ptr(address, words.nbytes)
                return bool(words.item(token // 32) >> token % 32 & 1) and matcher.consume_token(token)

            return step, matcher.is_accepting

        return None if first.is_error() else start

    return compile_schema


@dataclass
class Tally:
    compile_schema: Callable[[Any], Start | None]
    compile_seconds: list[float] = field(default_factory=list)
    passed: int = 0
    valid: int = 0
    rejected: int = 0
    accepted: int = 0  # Invalid ones.

    def run(self, schema: Any, tests: list[tuple[list[int], bool]]) -> float | None:
        """The seconds for the masks of the valid instances, if every verdict is right."""
        started = time.thread_time()
        if not (start := self.compile_schema(schema)):
            return None
        start()
        self.compile_seconds.append(time.thread_time() - started)
        seconds, mistakes = 0.0, self.rejected + self.accepted
        for tokens, valid in tests:
            step, is_complete = start()
            started = time.thread_time()
            taken = all(map(step, tokens)) and is_complete()
            seconds += (time.thread_time() - started) * valid
            self.valid += valid
            self.rejected += valid and not taken
            self.accepted += taken and not valid
        if self.rejected + self.accepted > mistakes:
            return None
        self.passed += 1
        return seconds


def masks(setting: Setting, record: Record) -> None:
    from tokenizers import Tokenizer

    paths = sorted(Path(os.environ.get("PIPPIN_MASKBENCH", os.devnull)).glob("*.json"))
    if not paths and not setting.trial:
        raise BenchError("set PIPPIN_MASKBENCH to the folder maskbench/data of guidance-ai/jsonschemabench")
    paths = random.Random(1).sample(paths, min(len(paths), 5 if setting.trial else SAMPLE * len(setting.rounds(1))))
    file = vocabulary_folder(setting, "smollm" if setting.trial else "llama3") / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(file))
    tallies = {"pippin": Tally(our_compiler(setting, file)), "peer": Tally(their_compiler(file))}
    seconds, tokens = dict.fromkeys(tallies, 0.0), 0
    for turn, case in enumerate([json.loads(path.read_bytes()) for path in paths] or [EXAMPLE]):
        texts = [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in case["tests"]]
        tests = [(tokenizer.encode(text, add_special_tokens=False).ids, valid) for text, valid in texts]
        times = {name: tallies[name].run(case["schema"], tests) for name in in_turn(list(tallies), turn)}
        if None not in times.values():
            tokens += sum(len(ids) for ids, valid in tests if valid)
            seconds = {name: total + (times[name] or 0) for name, total in seconds.items()}
    lines = [
        f"A seeded sample of {len(paths):,} of MaskBench's schemas, with Llama 3's vocabulary, on one thread. "
        "Masks are timed from Python,\non the valid instances of the schemas that both engines pass.\n",
        "| Engine | Schemas passed | Valid rejected | Invalid accepted | Mean mask, µs | Median compile, ms |",
        "|---" * 6 + "|",
    ]
    for (name, tally), title in zip(tallies.items(), ["pippin", "llguidance"], strict=True):
        mask, compiling = seconds[name] / tokens, statistics.median(tally.compile_seconds)
        record.add(name, "mask", mask)
        record.add(name, "compile", compiling)
        record.add(name, "passed", tally.passed)
        lines.append(
            f"| {title} | {tally.passed:,} | {tally.rejected} of {tally.valid:,} | {tally.accepted} | {mask * 1e6:.1f} "
            f"| {compiling * 1e3:.2f} |"
        )
    record.text = "\n".join(lines)


def constrained(setting: Setting, record: Record) -> None:
    import jsonschema

    checkpoint = setting.files.checkpoint(setting.model("smol360"))
    model = open_model(setting.pippin, checkpoint, quantize="int8", threads=setting.threads)
    prompt = f"Invent a person. Answer with JSON that fits this schema: {json.dumps(PERSON)}"
    replies, finished, valid = 2 if setting.trial else REPLIES, 0, 0
    for seed in range(replies):
        paired = seed % 5 == 0
        for name in in_turn(["schema", "plain"], seed) if paired else ["schema"]:
            schema = PERSON if name == "schema" else None
            most = 200 if schema else 30
            reply = model.chat(
                prompt, json_schema=schema, temperature=1, seed=seed, max_new_tokens=most, ignore_eos=True
            ).result()
            if paired:
                record.add(name, "decode", (len(reply.tokens) - 1) / reply.decode_seconds)
            if schema and reply.finish_reason == "stop":
                finished += 1
                valid += jsonschema.Draft202012Validator(PERSON).is_valid(reply.parsed)
    record.text = (
        f"SmolLM2-360M in int8 invents a person, at a temperature of 1. Of {replies} replies under a schema, "
        f"{finished} finish and\n`jsonschema` accepts {valid}."
    )
