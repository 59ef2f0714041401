"""Asks a multifunction Core ML decision model, as one would on a Mac: nothing here knows of any other runtime.

Usage: decide.py RELEASE < REQUESTS   For each line of JSON, prints the function used and every option's probability.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from tokenizers import Tokenizer

TAIL = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"
BLOCKED = -1e4


def spell(value: object) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    )


def options_of(question: dict[str, Any]) -> dict[str, Any]:
    if question["type"] == "score":
        return {str(level): text for level, text in enumerate(question["criteria"])}
    defaults = {"false": "No", "true": "Yes"} if question["type"] == "noul" else {}
    return defaults | (question.get("criteria") or {})


class Release:
    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "coreml_config.json").read_text())
        self.offsets = json.loads((folder / "score_bias.json").read_text())["offsets"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        package = str(folder / self.config["package"])
        self.load = functools.cache(lambda name: ct.models.MLModel(package, function_name=name))

    def encode(self, state: object, question: dict[str, Any]) -> tuple[list[int], list[int]]:
        """A question's tokens, and the place of each option's last one."""
        opening = f"Context:\n{spell(state)}\n\nTask type: {question['type']}\nQuestion:\n"
        parts = [f"{opening}{spell(question['instructions'])}\nOptions:"]
        for key, description in options_of(question).items():
            parts.append(f"\n<option>\n{spell({'key': key, 'description': description})}\n</option>")
        pieces = [self.tokenizer.encode(part, add_special_tokens=False).ids for part in [*parts, TAIL]]
        ends = np.cumsum([len(piece) for piece in pieces]) - 1
        return [token for piece in pieces for token in piece], ends[1:-1].tolist()

    def smallest_function(self, tokens: int, options: int) -> tuple[int, int]:
        sizes = sorted(tuple(int(part[1:]) for part in name.split("_")) for name in self.config["functions"])
        for length, slots in sizes:
            if tokens <= length and options <= slots:
                return length, slots
        sys.exit(f"no function holds {tokens} tokens and {options} options")

    def ask(self, state: object, questions: dict[str, Any]) -> dict[str, Any]:
        """One call: the prompts lie back to back, and the mask keeps them apart."""
        prompts = [self.encode(state, question) for question in questions.values()]
        length, slots = self.smallest_function(sum(len(ids) for ids, _ in prompts), sum(len(e) for _, e in prompts))
        tokens = np.full((1, length), self.config["pad_token_id"], np.int32)
        positions = np.zeros((1, length), np.int32)
        visible = np.eye(length, dtype=bool)
        candidates, queries = np.zeros(slots, np.int32), np.zeros(slots, np.int32)
        start = slot = 0
        spans = []
        for ids, ends in prompts:
            rows = slice(start, start + len(ids))
            spans.append(slice(slot, slot + len(ends)))
            tokens[0, rows], positions[0, rows], visible[rows, rows] = ids, range(len(ids)), np.tri(len(ids))
            candidates[spans[-1]], queries[spans[-1]] = np.add(ends, start), rows.stop - 1
            start, slot = rows.stop, spans[-1].stop

        function = f"L{length}_N{slots}"
        mask = np.where(visible, 0, BLOCKED).astype(np.float16)[None, None]
        inputs = {
            "input_ids": tokens,
            "position_ids": positions,
            "mask": mask,
            "cand_idx": candidates,
            "query_idx": queries,
        }
        logits = self.load(function).predict(inputs)["logits"].astype(np.float64)

        answers = {}
        for (name, question), span in zip(questions.items(), spans, strict=True):
            own = logits[span]
            if question["type"] == "score":
                own = own + self.offsets.get(str(len(own)), 0)
            weights = np.exp(own - own.max())
            answers[name] = dict(zip(options_of(question), (weights / weights.sum()).tolist(), strict=True))
        return {"function": function, "probabilities": answers}


if __name__ == "__main__":
    release = Release(Path(sys.argv[1]))
    for request in map(json.loads, sys.stdin):
        print(json.dumps(release.ask(request["state"], request["questions"])))
