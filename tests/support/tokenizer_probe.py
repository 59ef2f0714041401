"""Puts pippin's tokenizer beside the `tokenizers` library."""

import json

from tokenizers import Tokenizer

PARSE_SPECIAL, ADD_SPECIAL, SKIP_SPECIAL = 1, 2, 1


class Pair:
    """One tokenizer.json as both implementations read it. `scratch` is a folder for the requests."""

    def __init__(self, probe, path, scratch):
        self.program, self.path, self.requests = probe("tokenizer"), path, scratch / "requests.json"
        self.reference = Tokenizer.from_file(str(path))

    def ask(self, requests):
        self.requests.write_text(json.dumps(requests))
        return [json.loads(line) for line in self.program(self.path, self.requests).stdout.split("\n")[:-1]]

    def expected(self, texts, flags=PARSE_SPECIAL):
        self.reference.encode_special_tokens = not flags & PARSE_SPECIAL
        encodings = self.reference.encode_batch_fast(texts, add_special_tokens=bool(flags & ADD_SPECIAL))
        return [encoding.ids for encoding in encodings]

    def check(self, texts, flags=PARSE_SPECIAL):
        """The ids of each text, which both must agree on."""
        found = self.ask([{"text": text, "flags": flags} for text in texts])
        pairs = zip(texts, found, self.expected(texts, flags), strict=True)
        wrong = [(ascii(text[:80]), ours[:40], theirs[:40]) for text, ours, theirs in pairs if ours != theirs]
        assert not wrong, f"{len(wrong)} of {len(texts)} differ; text, ours, theirs: {wrong[:3]}"
        return found

    def check_decoding(self, lists, flags=0):
        found = self.ask([{"ids": ids, "flags": flags} for ids in lists])
        expected = self.reference.decode_batch(lists, skip_special_tokens=bool(flags))
        wrong = [row for row in zip(lists, found, expected, strict=True) if row[1] != row[2]]
        assert not wrong, f"{len(wrong)} of {len(lists)} differ; ids, ours, theirs: {ascii(wrong[:3])[:2000]}"
