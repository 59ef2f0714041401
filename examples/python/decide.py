# /// script
# requires-python = ">=3.10"
# dependencies = ["coremltools>=9.0", "numpy", "tokenizers"]
# ///
"""Answers typed questions with the Core ML decision model in the folder above this script.

Usage: decide.py [REQUEST]

REQUEST is JSON, a file of it, or else the standard input:
{"state": "I was charged twice.", "questions": {"upset": {"type": "noul", "instructions": "Is the customer upset?"}}}
A fitted model knows its questions, so they may be left out.

COREML_PACKAGE  Another model: a package with its tokenizer and settings beside it, or their folder.
"""

import functools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]
TAIL = "\n\nSelect the single option best supported by the context and instructions.\nDecision:"


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8-sig")) if path.exists() else {}


def spell(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"), allow_nan=False)


def options_of(question: dict[str, Any]) -> dict[str, Any]:
    """Keys and descriptions, in the order of the prompt."""
    kind, criteria = question.get("type"), question.get("criteria")
    if kind == "choice" and isinstance(criteria, dict) and criteria:
        return criteria
    if kind == "score" and isinstance(criteria, list) and criteria:
        return {str(level): description for level, description in enumerate(criteria)}
    if kind == "noul" and isinstance(criteria or {}, dict) and set(criteria or {}) <= {"false", "true"}:
        given = {key: description for key, description in (criteria or {}).items() if description is not None}
        return given if len(given) == 2 else {"false": "No", "true": "Yes"} | given
    sys.exit(f"this is no choice, noul or score with criteria that suit it: {spell(question)}")


def answer(kind: str, keys: list[str], logits: Array) -> dict[str, Any]:
    weights = np.exp(logits - logits.max())
    shares = weights / weights.sum()
    if not np.isfinite(shares).all():
        sys.exit("the model gave a logit that is not finite")
    probabilities = dict(zip(keys, shares.tolist(), strict=True))
    if kind == "noul":
        return {"type": kind, kind: probabilities["true"]}
    value = keys[shares.argmax()] if kind == "choice" else float(shares @ np.arange(len(keys)))
    return {"type": kind, kind: value, "probabilities": probabilities}


@dataclass
class Prompt:
    ids: list[int]
    ends: list[int]  # The place of each option's last token.


class Pack:
    """What prompts start with is there once. Behind it come their remainders, back to back."""

    def __init__(self, prompts: list[Prompt]) -> None:
        first, self.shared = prompts[0].ids, 0
        while all(self.shared < each.ends[0] and each.ids[self.shared] == first[self.shared] for each in prompts):
            self.shared += 1
        self.prefix = first[: self.shared]
        self.rest: list[int] = []
        self.depths: list[int] = []  # How far each token of the rest is into its remainder.
        self.candidates: list[int] = []  # For each option, its last token and its question's, as places in the rest.
        self.queries: list[int] = []
        for prompt in prompts:
            self.candidates += [len(self.rest) + end - self.shared for end in prompt.ends]
            self.rest += prompt.ids[self.shared :]
            self.depths += range(len(prompt.ids) - self.shared)
            self.queries += [len(self.rest) - 1] * len(prompt.ends)

    def fits(self, size: dict[str, int]) -> bool:
        if len(self.queries) > size["N"]:
            return False
        if "L" in size:
            return self.shared + len(self.rest) <= size["L"]
        return self.shared <= size["S"] and len(self.rest) <= size["C"]

    def segments(self, rows: int) -> Array:
        """Whether token b of the rest is token a, or comes before it in the same remainder."""
        a, b = np.ogrid[:rows, :rows]
        return np.asarray((b <= a) & (b >= a - fill(self.depths, rows)[:, None]))

    def readout(self, slots: int, offset: int) -> dict[str, Array]:
        return {"cand_idx": fill(self.candidates, slots) + offset, "query_idx": fill(self.queries, slots) + offset}

    def masked(self, size: dict[str, int], pad: int) -> dict[str, Array]:
        """For a model with attention alone, such as Kai: a mask keeps the questions apart."""
        rows, shared = size["L"], self.shared
        visible = np.tri(rows, dtype=bool)
        visible[shared:, shared:] = self.segments(rows - shared)
        visible[shared + len(self.rest) :, :shared] = False
        return self.readout(size["N"], shared) | {
            "input_ids": fill(self.prefix + self.rest, rows, pad)[None],
            "position_ids": fill([*range(shared), *(shared + depth for depth in self.depths)], rows)[None],
            "mask": np.where(visible, 0, -1e4).astype(np.float16)[None, None],
        }

    def segmented(self, size: dict[str, int], pad: int, rope: dict[str, Any]) -> dict[str, Array]:
        """For one with recurrent layers, such as Eos, which must be told where each question starts."""
        front, rows, shared = size["S"], size["C"], self.shared
        depths, places, lags = fill(self.depths, rows), np.arange(rows), np.arange(3)
        positions = np.concatenate([np.minimum(np.arange(front), shared), shared + depths])
        half = rope["rotary_dim"] // 2
        angles = np.tile(np.outer(positions, 1 / rope["rope_theta"] ** (np.arange(half) / half)), 2)
        segments = self.segments(rows)
        blocks = np.stack([segments[at : at + 64, at : at + 64] for at in range(0, rows, 64)])
        floats = {
            "cos": np.cos(angles),
            "sin": np.sin(angles),
            "valid": np.arange(front) < shared,
            "tail_onehot": np.arange(front) == (shared - 3 + lags)[:, None],
            "segment": segments,
            "lag_keep": depths > lags[:, None],
            "lag_tail": ((2 + depths - lags[:, None])[..., None] == lags) & (places < len(self.rest))[:, None],
            "seg_chunks": blocks,
            "cont": depths > places % 64,
            "last_seg": blocks[:, -1],
        }
        ids = np.concatenate([fill(self.prefix, front, pad), fill(self.rest, rows, pad)])
        inputs = {name: array.astype(np.float32) for name, array in floats.items()}
        return inputs | self.readout(size["N"], 0) | {"input_ids": ids[None]}


def fill(values: list[int], count: int, filler: int = 0) -> Array:
    return np.array(values + [filler] * (count - len(values)), np.int32)


class Decider:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self.config, self.tokenizer = read_json(folder / "coreml_config.json"), tokenizer
        self.offsets = read_json(folder / "score_bias.json").get("offsets", {})
        package, units = str(folder / self.config["package"]), ct.ComputeUnit.CPU_AND_GPU
        self.load = functools.cache(lambda name: ct.models.MLModel(package, compute_units=units, function_name=name))

    def encode(self, state: object, question: dict[str, Any]) -> Prompt:
        """Each piece is tokenised by itself, as in training."""
        instructions = "" if question.get("instructions") is None else spell(question["instructions"])
        pieces = [f"Context:\n{spell(state)}\n\nTask type: {question.get('type')}\nQuestion:\n{instructions}\nOptions:"]
        for key, description in options_of(question).items():
            pieces.append(f"\n<option>\n{spell({'key': key, 'description': description})}\n</option>")
        encoded = [self.tokenizer.encode(piece, add_special_tokens=False).ids for piece in [*pieces, TAIL]]
        ends = np.cumsum([len(ids) for ids in encoded]) - 1
        return Prompt([token for ids in encoded for token in ids], ends[1:-1].tolist())

    def score(self, prompts: list[Prompt]) -> list[float]:
        """A logit for each option, from the cheapest function that holds them all, or else in two halves."""
        pack, costs, pad = Pack(prompts), self.config["functions"], self.config["pad_token_id"]
        for name in sorted(costs, key=costs.get):
            size = {part[0]: int(part[1:]) for part in name.split("_")}
            if pack.fits(size):
                inputs = pack.masked(size, pad) if "L" in size else pack.segmented(size, pad, self.config["rope"])
                return [float(logit) for logit in self.load(name).predict(inputs)["logits"][: len(pack.queries)]]
        if len(prompts) == 1:
            sys.exit(f"no function holds a question of {len(prompts[0].ids)} tokens and {len(pack.queries)} options")
        return self.score(prompts[: len(prompts) // 2]) + self.score(prompts[len(prompts) // 2 :])

    def ask(self, state: object, questions: dict[str, Any] | None) -> dict[str, Any]:
        if not questions:
            sys.exit("a request needs questions")
        logits, answers = iter(self.score([self.encode(state, question) for question in questions.values()])), {}
        for name, question in questions.items():
            kind, keys = question["type"], list(options_of(question))
            own = np.array([next(logits) for _ in keys])
            if kind == "score":
                own += self.offsets.get(str(len(keys)), 0)
            answers[name] = answer(kind, keys, own / self.config.get("temperature_by_type", {}).get(kind, 1))
        return answers


class Fitted:
    """An encoder with a linear head, which was fitted to fixed questions. Its metadata says which, and how to read."""

    def __init__(self, path: Path, tokenizer: Tokenizer) -> None:
        package = path if path.suffix == ".mlpackage" else min(path.glob("*.mlpackage"), default=None)
        model = ct.models.MLModel(str(package), compute_units=ct.ComputeUnit.CPU_AND_GPU) if package else None
        if model is None or "pippin.head" not in model.user_defined_metadata:
            sys.exit(f"{path} holds no decision model")
        self.model, self.tokenizer = model, tokenizer
        self.head, self.encoder = (json.loads(model.user_defined_metadata[f"pippin.{k}"]) for k in ("head", "encoder"))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode("".join(map(str.lower, text)) if self.encoder["lower_case"] else text).ids)

    def inputs(self, state: object) -> dict[str, Array]:
        prompt = self.head["prompt"]
        if prompt is None:
            prompt = self.encoder["prompts"].get(self.encoder["default_prompt"]) or ""
        features = {feature.name: feature.type.multiArrayType for feature in self.model.get_spec().description.input}
        ids, most = self.encode(prompt + spell(state)), features["input_ids"].shapeRange.sizeRanges[1].upperBound
        if len(ids) > most:
            if not self.head["truncate"]:
                sys.exit(f"the text has {len(ids)} tokens; the limit is {most}")
            first = 1 if self.encoder["truncates_start"] else most - 1  # The special token at each end stays.
            del ids[first : first + len(ids) - most]
        inputs = {"input_ids": np.array([ids], np.int32)}
        if "prompt_length" in features:
            inputs["prompt_length"] = np.array([len(self.encode(prompt)) - 1 if prompt else 0], np.int32)
        return inputs

    def ask(self, state: object, questions: dict[str, Any] | None) -> dict[str, Any]:
        own = self.head["questions"]
        for name, asked in (questions or {}).items():
            if name not in own or (asked.get("type"), {*options_of(asked)}) != (
                own[name]["type"],
                {*options_of(own[name])},
            ):
                sys.exit(f"the model was not fitted to a question {name} of that type, with those options")
        logits, answers = iter(self.model.predict(self.inputs(state))["logits"][0].tolist()), {}
        for name, question in own.items():
            keys = ["false", "true"] if question["type"] == "noul" else list(options_of(question))
            answers[name] = answer(question["type"], keys, np.array([next(logits) for _ in keys]))
        return {name: answers[name] for name in questions or own}


def load_tokenizer(folder: Path) -> Tokenizer:
    """One for which a control token that is typed in the request stays text."""
    description = read_json(folder / "tokenizer.json")
    if not description:
        sys.exit(f"{folder} has no tokenizer.json")
    if description["model"].get("type") == "Unigram":  # It would find them in its own vocabulary too.
        for token in description["added_tokens"]:
            if token["special"] and token["id"] < len(description["model"]["vocab"]):
                description["model"]["vocab"][token["id"]][0] += "\ufdd0"
    tokenizer = Tokenizer.from_str(json.dumps(description | {"truncation": None, "padding": None}))
    tokenizer.encode_special_tokens = True
    return tokenizer


def read_request() -> Any:
    given = sys.argv[1] if len(sys.argv) > 1 else sys.stdin.read()
    try:
        request = json.loads(given if given.lstrip().startswith("{") else Path(given).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        sys.exit(f"the request is neither JSON nor a file of it: {error}")
    if not isinstance(request, dict) or request.get("state") is None:
        sys.exit("a request needs a state")
    return request


def main() -> None:
    if len(sys.argv) > 2 or (len(sys.argv) == 1 and sys.stdin.isatty()):
        sys.exit(__doc__)
    request = read_request()
    path = Path(os.environ.get("COREML_PACKAGE") or Path(__file__).resolve().parents[1])
    folder = path.parent if path.suffix == ".mlpackage" else path
    tokenizer = load_tokenizer(folder)
    model = Decider(folder, tokenizer) if (folder / "coreml_config.json").exists() else Fitted(path, tokenizer)
    print(json.dumps({"answers": model.ask(request["state"], request.get("questions"))}))


if __name__ == "__main__":
    main()
