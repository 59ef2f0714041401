"""Chats with a stateful Core ML language model, as one would on a Mac: nothing here knows of any other runtime.

Usage: chat.py PACKAGE MESSAGE...   Each message is a turn, and each greedy answer is printed as a line of JSON.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

CHUNK = 32


def next_token(model: Any, state: Any, ids: list[int], start: int) -> int:
    """Feeds `ids[start:]`. The mask's width tells the model where in its cache they go."""
    for first in range(start, len(ids), CHUNK):
        chunk = ids[first : first + CHUNK]
        mask = np.triu(np.full((len(chunk), first + len(chunk)), -np.inf, np.float16), first + 1)
        outputs = model.predict({"inputIds": np.array([chunk], np.int32), "causalMask": mask[None, None]}, state)
    return int(outputs["logits"][0, -1].argmax())


def generate(model: Any, prompt: list[int], stop: int, limit: int) -> Iterator[int]:
    state, ids, start = model.make_state(), list(prompt), 0
    for _ in range(limit):
        token = next_token(model, state, ids, start)
        if token == stop:
            return
        yield token
        start = len(ids)
        ids.append(token)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("package", type=Path)
    parser.add_argument("messages", nargs="+")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    given = parser.parse_args()

    config = json.loads((given.package.parent / "tokenizer_config.json").read_text())
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(config["chat_template"])
    tokenizer = Tokenizer.from_file(str(given.package.parent / "tokenizer.json"))
    stop = tokenizer.encode(config["eos_token"], add_special_tokens=False).ids[0]
    model = ct.models.MLModel(str(given.package), compute_units=ct.ComputeUnit.CPU_AND_GPU)

    turns = []
    for message in given.messages:
        turns.append({"role": "user", "content": message})
        prompt = template.render(messages=turns, add_generation_prompt=True)
        ids = tokenizer.encode(prompt, add_special_tokens=False).ids
        tokens = list(generate(model, ids, stop, given.max_new_tokens))
        turns.append({"role": "assistant", "content": tokenizer.decode(tokens)})
        print(json.dumps({"text": turns[-1]["content"], "tokens": tokens}))


if __name__ == "__main__":
    main()
