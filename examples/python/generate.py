# /// script
# requires-python = ">=3.10"
# dependencies = ["coremltools>=9.0", "jinja2", "numpy", "tokenizers"]
# ///
"""Answers a question with the Core ML language model in the folder above this script, greedily.

Usage: generate.py QUESTION

COREML_PACKAGE  Another model: a package, or a folder of parts, with its tokenizer beside it.
MAX_NEW_TOKENS  Ends the answer there. By default it may fill the context.
PRINT_IDS=1     Prints the answer's token ids in place of its text.
"""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import coremltools as ct
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from numpy.typing import NDArray
from tokenizers import AddedToken, Tokenizer

Array = NDArray[Any]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8-sig")) if path.exists() else {}


def causal_mask(start: int, rows: int, columns: int, blocked: float) -> Array:
    """Row r is the token at `start + r`, which sees itself and all before it."""
    return np.triu(np.full((rows, columns), blocked, np.float16), start + 1)[None, None]


def padded(ids: list[int], rows: int) -> Array:
    return np.array([ids + [0] * (rows - len(ids))], np.int32)


class Function:
    """A function of a package, with the largest shape of each input and state."""

    def __init__(self, package: Path, name: str | None = None, units: Any = ct.ComputeUnit.CPU_AND_GPU) -> None:
        self.model = ct.models.MLModel(str(package), compute_units=units, function_name=name)
        whole = self.model.get_spec().description
        self.siblings = {function.name: function for function in whole.functions}
        description = self.siblings.get(name or whole.defaultFunctionName, whole)
        self.stateful = bool(description.state)
        self.shapes: dict[str, list[int]] = {}
        for feature in description.input:
            array = feature.type.multiArrayType
            self.shapes[feature.name] = [size.upperBound for size in array.shapeRange.sizeRanges] or list(array.shape)

    def name(self, *spellings: str) -> str:
        """The one that this function uses for an input."""
        for spelling in spellings:
            if spelling in self.shapes:
                return spelling
        sys.exit(f"the model has no input {spellings[0]}, so it is not one that this example can drive")


class Stateful:
    """Keys and values stay in Core ML's state. The mask's width tells the model where new ones go."""

    def __init__(self, package: Path, main: Function) -> None:
        self.main, self.state = main, main.model.make_state()
        self.ids, self.mask = main.name("inputIds", "input_ids"), main.name("causalMask", "causal_mask")
        self.chunk, self.context = main.shapes[self.ids][-1], main.shapes[self.mask][-1]
        # A model with recurrent layers has functions of fixed sizes, and the caller carries those layers' states.
        self.fixed = "valid_length" in main.shapes
        self.single = Function(package, "decode") if "decode" in main.siblings else main
        self.carried = {name: np.zeros(shape, np.float32) for name, shape in main.shapes.items() if "_state_" in name}
        if self.fixed:
            self.context -= self.chunk - 1  # The cache's last slots are for padding.

    def feed(self, ids: list[int], start: int) -> Array:
        for first in range(start, len(ids), self.chunk):
            chunk = ids[first : first + self.chunk]
            rows = self.chunk if self.fixed and len(chunk) > 1 else len(chunk)
            inputs = {self.ids: padded(chunk, rows), self.mask: causal_mask(first, rows, first + rows, -65504)}
            if self.fixed:
                inputs["valid_length"] = np.array([len(chunk)], np.int32)
            outputs = (self.main if rows > 1 else self.single).model.predict(inputs | self.carried, self.state)
            self.carried = {name: outputs[f"new_{name}"] for name in self.carried}
        return np.asarray(outputs["logits"][0, len(chunk) - 1])


class Stateless:
    """Every call takes the whole text, padded on the right."""

    def __init__(self, main: Function) -> None:
        self.main, self.ids = main, main.name("input_ids", "inputIds")
        self.context = main.shapes[self.ids][-1]

    def feed(self, ids: list[int], start: int) -> Array:
        positions = np.arange(self.context, dtype=np.int32)
        inputs = {}
        for name, shape in self.main.shapes.items():
            is_mask = "mask" in name.lower()
            values = padded(ids, self.context) if name == self.ids else positions < len(ids) if is_mask else positions
            inputs[name] = values.astype(np.int32).reshape(shape)
        return np.asarray(self.main.model.predict(inputs)["logits"][0, len(ids) - 1])


class Parts:
    """ANEMLL's layout for the Neural Engine: an embedding, chunks of layers that share one state, and a head."""

    def __init__(self, folder: Path) -> None:
        def load(pattern: str, function: str | None = None) -> list[Function]:
            packages = sorted(folder.glob(f"{pattern}.mlpackage"))
            if not packages:
                sys.exit(f"{folder} has no {pattern}.mlpackage")
            return [Function(package, function, ct.ComputeUnit.CPU_AND_NE) for package in packages]

        self.embedding, self.head = load("*_embeddings*")[0], load("*_lm_head*")[0]
        self.prefill, self.infer = load("*_chunk_*", "prefill"), load("*_chunk_*", "infer")
        self.state = self.prefill[0].model.make_state()
        self.batch, self.context = self.prefill[0].shapes["causal_mask"][-2:]

    def run(self, chunks: list[Function], ids: list[int], start: int, rows: int) -> Any:
        hidden = self.embedding.model.predict({"input_ids": padded(ids, rows)})["hidden_states"]
        inputs = {
            "position_ids": np.arange(start, start + rows, dtype=np.int32),
            "causal_mask": causal_mask(start, rows, self.context, -40000),  # Apple's advice for that engine.
            "current_pos": np.array([start], np.int32),
        }
        for chunk in chunks:
            hidden = chunk.model.predict(inputs | {"hidden_states": hidden}, self.state)["output_hidden_states"]
        return hidden

    def feed(self, ids: list[int], start: int) -> Array:
        last = len(ids) - 1  # `prefill` gives no logits, so the last token goes through `infer`.
        for first in range(start, last, self.batch):
            self.run(self.prefill, ids[first : min(first + self.batch, last)], first, self.batch)
        pieces = self.head.model.predict({"hidden_states": self.run(self.infer, ids[last:], last, 1)})
        return np.concatenate([pieces[f"logits{number + 1}"].ravel() for number in range(len(pieces))])


Model = Stateful | Stateless | Parts


class Text:
    """The tokenizer and the chat template. A control token that is typed in the question stays text."""

    OURS, TYPED = "\ufdd0", "\ufdd1"  # Unicode keeps these for a program's own use.

    def __init__(self, folder: Path) -> None:
        self.config, path = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
        if "added_tokens_decoder" not in self.config:
            self.config |= read_json(folder / "special_tokens_map.json")
        self.template = path.read_text("utf-8-sig") if path.exists() else self.config.get("chat_template")
        if isinstance(self.template, list):
            self.template = {each["name"]: each["template"] for each in self.template}.get("default")
        if not self.template or not (folder / "tokenizer.json").exists():
            sys.exit(f"{folder} needs a tokenizer.json and a chat template")
        self.names = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in self.config.items()
            if key.endswith("_token") and value
        }
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def render(self, question: str) -> str:
        def refuse(message: str) -> NoReturn:
            sys.exit(f"the chat template says: {message}")

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        source = re.sub(r"({%-?\s*)generation\b", r"\1if true", self.template)  # A tag for training.
        source = re.sub(r"({%-?\s*)endgeneration\b", r"\1endif", source)
        template = jinja.from_string(source, {"raise_exception": refuse, "strftime_now": time.strftime})
        messages = [{"role": "user", "content": question}]
        return template.render(messages=messages, add_generation_prompt=True, tools=None, **self.names)

    def prompt(self, question: str) -> list[int]:
        """In a copy of the tokenizer each control token has a second spelling, which only the template gets to use."""
        controls = {at: token for at, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}
        spellings = sorted((token.content for token in controls.values()), key=len, reverse=True)
        control = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        copy = Tokenizer.from_str(self.tokenizer.to_str())
        copy.encode_special_tokens = True
        flags = [(self.OURS + token.content, token.lstrip, token.rstrip) for token in controls.values()]
        copy.add_tokens([AddedToken(text, lstrip=left, rstrip=right, normalized=False) for text, left, right in flags])
        original = {copy.token_to_id(self.OURS + token.content): at for at, token in controls.items()}
        text = self.render(control.sub(lambda typed: self.TYPED.join(typed[0]), question))
        text = control.sub(lambda ours: self.OURS + ours[0], text).replace(self.TYPED, "")
        return [original.get(token, token) for token in copy.encode(text, add_special_tokens=False).ids]


def generate(model: Model, prompt: list[int], stops: set[int], penalty: float, limit: int) -> Iterator[int]:
    ids, start = list(prompt), 0
    while len(ids) < min(model.context, len(prompt) + limit):
        logits = model.feed(ids, start).astype(np.float32)
        if not np.isfinite(logits.max()):
            sys.exit("the model gave a logit that is not finite")
        logits[ids] = np.where(logits[ids] > 0, logits[ids] / penalty, logits[ids] * penalty)
        token = int(logits.argmax())
        if token in stops:
            return
        yield token
        start = len(ids)
        ids.append(token)


def find_model(path: Path) -> Path:
    """A package, or a folder of parts. Of several packages, the first by name; one called stateful goes before."""
    if path.suffix == ".mlpackage" or (path / "meta.yaml").exists():
        return path
    found = sorted(path.glob("*.mlpackage"), key=lambda package: ("stateful" not in package.name, package.name))
    found += sorted(meta.parent for meta in path.glob("*/meta.yaml"))
    if not found:
        sys.exit(f"{path} holds no Core ML model")
    return found[0]


def load_model(path: Path) -> Model:
    if path.suffix != ".mlpackage":
        return Parts(path)
    main = Function(path)
    return Stateful(path, main) if main.stateful else Stateless(main)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = find_model(Path(os.environ.get("COREML_PACKAGE") or Path(__file__).resolve().parents[1]))
    folder = path.parent if path.suffix == ".mlpackage" else path
    text, model = Text(folder), load_model(path)
    prompt = text.prompt(sys.argv[1])
    if len(prompt) >= model.context:
        sys.exit(f"the prompt has {len(prompt)} tokens, and the context only {model.context}")

    settings = read_json(folder / "generation_config.json") or read_json(folder / "config.json")
    stops = {*np.ravel(settings.get("eos_token_id", [])).tolist()}
    stops.add(text.tokenizer.token_to_id(text.names.get("eos_token", "")))
    limit = int(os.environ.get("MAX_NEW_TOKENS") or model.context)
    tokens = generate(model, prompt, stops, settings.get("repetition_penalty") or 1, limit)
    if os.environ.get("PRINT_IDS") == "1":
        print(list(tokens))
        return
    answer, shown = [], ""
    for token in tokens:
        answer.append(token)
        whole = text.tokenizer.decode(answer).rstrip("\ufffd")  # A character may take several tokens.
        print(whole[len(shown) :], end="", flush=True)
        shown = whole
    print(text.tokenizer.decode(answer)[len(shown) :])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
