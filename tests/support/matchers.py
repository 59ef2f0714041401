"""The C API's grammars and matchers, over any tokenizer."""

import ctypes
import json
import random
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np


class RefusedError(Exception):
    pass


class Engine:
    def __init__(self, library: Path, tokenizer: Path) -> None:
        self.c = ctypes.CDLL(str(library))
        self.c.pippin_matcher_is_complete.restype = ctypes.c_bool
        self.c.pippin_tokenizer_token_bytes.restype = c_void_p
        self.error = ctypes.create_string_buffer(1024)
        self.tokenizer = self.make("tokenizer_open", bytes(tokenizer))
        self.size: int = self.c.pippin_tokenizer_vocab_size(self.tokenizer)
        self.words = np.zeros((self.size + 31) // 32, np.uint32)
        self.address = c_void_p(self.words.ctypes.data)

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.c, f"pippin_{name}")(*arguments, self.error):
            raise RefusedError(self.error.value.decode(errors="replace"))

    def make(self, name: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(name, *arguments, byref(made))
        return made

    def token_bytes(self, token: int) -> bytes:
        size = c_size_t()
        return ctypes.string_at(self.c.pippin_tokenizer_token_bytes(self.tokenizer, token, byref(size)), size.value)

    def enders(self) -> Any:
        """Tokens that tend to bring a JSON text to its end."""
        texts = [b'"', b"}", b"]", b",", b"0", b"n"]
        return np.array([self.c.pippin_tokenizer_token_id(self.tokenizer, text, c_size_t(1)) for text in texts])

    def schema(self, schema: Any) -> "Grammar":
        return Grammar(self, "schema", json.dumps(schema))

    def regex(self, pattern: str) -> "Grammar":
        return Grammar(self, "regex", pattern)


class Grammar:
    def __init__(self, engine: Engine, kind: str, text: str) -> None:
        self.engine, self.pointer = engine, c_void_p()
        self.pointer = engine.make(f"grammar_from_{kind}", text.encode(), c_size_t(len(text.encode())))

    def __del__(self) -> None:
        self.engine.c.pippin_grammar_destroy(self.pointer)

    def takes(self, tokens: list[int]) -> bool:
        matcher = Matcher(self)
        return all(matcher.step(token) for token in tokens) and matcher.complete()

    def walk(self, chance: random.Random, enders: Any, most: int = 400) -> bytes | None:
        """Random tokens, often from `enders` so that the text ends. None if it does not."""
        matcher, text = Matcher(self), b""
        for step in range(most):
            allowed = matcher.allowed()
            if matcher.complete() and (not allowed.any() or chance.random() < 0.3):
                return text
            ending = enders[allowed[enders]] if chance.random() < 0.3 + step / 100 else enders[:0]
            choices = ending if ending.size else np.flatnonzero(allowed)
            if not choices.size:
                raise AssertionError(f"a dead end after {text!r}")
            token = int(choices[chance.randrange(choices.size)])
            self.engine.call("matcher_accept", matcher.pointer, token)
            text += self.engine.token_bytes(token)
        return None


class Matcher:
    def __init__(self, grammar: Grammar) -> None:
        self.engine, self.pointer = grammar.engine, c_void_p()
        self.pointer = self.engine.make("matcher_create", grammar.pointer, self.engine.tokenizer)

    def __del__(self) -> None:
        self.engine.c.pippin_matcher_destroy(self.pointer)

    def allowed(self) -> Any:
        self.engine.call("matcher_mask", self.pointer, self.engine.address)
        return np.unpackbits(self.engine.words.view(np.uint8), bitorder="little").view(bool)[: self.engine.size]

    def step(self, token: int) -> bool:
        """Computes the mask, and takes the token if that allows it."""
        self.engine.call("matcher_mask", self.pointer, self.engine.address)
        if not self.engine.words.item(token // 32) >> token % 32 & 1:
            return False
        self.engine.call("matcher_accept", self.pointer, token)
        return True

    def complete(self) -> bool:
        return bool(self.engine.c.pippin_matcher_is_complete(self.pointer))
