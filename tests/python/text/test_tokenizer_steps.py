"""Each step and option of tokenizer.json against the `tokenizers` library, on small vocabularies."""

import itertools
import json
import random
import unicodedata

import pytest
from tokenizers import pre_tokenizers

from support.tokenizer_probe import ADD_SPECIAL, PARSE_SPECIAL, Pair

pytestmark = pytest.mark.quick

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
# The planes with assigned characters, and the tags.
CHARACTERS = "".join(map(chr, itertools.chain(range(0xD800), range(0xE000, 0x33500), range(0xE0000, 0xE0200))))


def description(*steps, model=(), byte_level=(), **parts):
    """Every pair of a few characters merges, so a cut in the wrong place changes the ids."""
    merges = [list(pair) for pair in itertools.product("ab1-ĠĊ", repeat=2)] + [["aa", "a"], ["ab", "ab"]]
    vocab = {token: number for number, token in enumerate(BYTES + ["".join(pair) for pair in merges] + ["bab"])}
    return {
        "added_tokens": [],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, BYTE_LEVEL | dict(byte_level)]},
        "decoder": BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges} | dict(model),
    } | parts


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def added(content, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | dict.fromkeys(names, False) | flags


def mixtures(parts=(*"aab1-  \n", "ab", "é", "A"), count=400):
    rng = random.Random(3)
    return ["".join(rng.choices(parts, k=rng.randint(0, 12))) for _ in range(count)]


def chunks(text, size=256):
    return [text[at : at + size] for at in range(0, len(text), size)]


@pytest.fixture
def pair(probe, tmp_path):
    def make(content):
        (tmp_path / "tokenizer.json").write_text(json.dumps(content))
        return Pair(probe, tmp_path / "tokenizer.json", tmp_path)

    return make


@pytest.mark.parametrize("behavior", ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"])
def test_split_behaviors(pair, behavior):
    for pattern, invert in itertools.product(["-", "a+|1", "b*", "(?=a)", "$"], [False, True]):
        pair(description(split(pattern, behavior, invert))).check(mixtures())


def test_pre_tokenizer_options(pair):
    for apart, space, regex in itertools.product([False, True], repeat=3):
        digits = {"type": "Digits", "individual_digits": apart}
        pair(description(digits, byte_level={"add_prefix_space": space, "use_regex": regex})).check(mixtures())
    pair(description(split("a+", kind="String"), split(" ", kind="String"))).check(mixtures(["a+", *"ab "]))


def test_pattern_syntax(pair):
    patterns = r"^a a$ a{,2} a{2} a{1,2}? a++b a{ [^(\s|[1b])]+ [^\S\n]+ []a] [a^] \h+ \u0061\x62 \x{e9} (?i)a (?<=a)b"
    for pattern in [*patterns.split(), r"\P{L}+", r"\p{^Ll}", r"[\P{L}b]", r"\v", r"a.b"]:
        pair(description(split(pattern, "Removed"))).check(mixtures([*"aab1- \n\r\vé{]^A"]))
    pair(description(split("(?:a|b)+"))).check(["ab" * 20_000])  # Deeper than compiled code can backtrack.


@pytest.mark.parametrize(
    "pattern",
    [r"\p{L}", r"\p{M}", r"\p{N}", r"[\p{P}\p{S}]", r"[\p{Lu}\p{Lm}]", r"\s", r"[^\S]", r"\w", r"[\w]", r"\d"],
)
def test_classes_at_every_code_point(pair, pattern):
    pair(description(split(pattern + "+", "Removed", invert=True))).check(chunks(CHARACTERS))


def test_scripts_leave_out_shared_characters(pair):
    pair(description(split(r"\p{Han}", "Removed"))).check(["漢字、かな。〆々"])


@pytest.mark.parametrize("forms", [["NFC"], ["NFD"], ["NFKC"], ["NFKD", "NFC", "NFD"]], ids="+".join)
def test_normal_forms(pair, forms):
    normalizer = {"type": "Sequence", "normalizers": [{"type": form} for form in forms]}
    marks = [mark for mark in CHARACTERS if unicodedata.category(mark) in ("Mn", "Mc", "Cn") and mark < "\U0001f000"]
    texts = chunks(CHARACTERS) + chunks(unicodedata.normalize("NFD", CHARACTERS))
    texts += chunks("".join(f"a\u0345{mark}\u0334" for mark in marks))
    texts += mixtures("ae<\u0301\u0323\u0328\u0338\u0344\u1100\u1161\u11a7\u11a8\uac00\u0b47\u0b3e\u0f73\u1e69", 3000)
    pair(description(normalizer=normalizer)).check(texts)


def test_merge_spellings_and_ignore_merges(pair):
    spaced = description()
    spaced["model"]["merges"] = [" ".join(merge) for merge in spaced["model"]["merges"]]
    texts = ["bab", "bab", *mixtures()]
    merged = pair(description()).check(texts)
    assert pair(spaced).check(texts) == merged
    assert len(merged[0]) == len(merged[1]) == 2
    assert len(pair(description(model={"ignore_merges": True})).check(texts)[0]) == 1


@pytest.mark.parametrize("model", [{}, {"unk_token": "?"}, {"unk_token": "?", "fuse_unk": True}])
def test_bytes_without_tokens(pair, model):
    content = description(model=model)
    del content["model"]["vocab"]["A"]
    pair(content).check(mixtures("abAA?"))


@pytest.mark.parametrize("normalizer", [None, {"type": "NFKC"}])
def test_added_tokens(pair, normalizer):
    tokens = [
        added("<s>", special=True),
        added("<s>>"),
        added("<l>", lstrip=True, special=True),
        added("<r>", rstrip=True),
        added("ab", single_word=True),
        added("ﬁx", normalized=True),
        added("<n>", normalized=True, special=True, lstrip=True, rstrip=True),
        added("--", normalized=True),
    ]
    parts = [token["content"] for token in tokens] + [*"<>ab -\n_é\u3000\u0301", "fix", "＜n＞"]
    both = pair(description(added_tokens=tokens, normalizer=normalizer, byte_level={"add_prefix_space": True}))
    for flags in [0, PARSE_SPECIAL]:
        both.check(mixtures(parts, 3000), flags)


@pytest.mark.parametrize("normalizer", [None, {"type": "NFKC"}])
@pytest.mark.parametrize("normalized", [False, True])
def test_plain_ranges(pair, normalizer, normalized):
    both = pair(description(added_tokens=[added("<s>", special=True, normalized=normalized)], normalizer=normalizer))
    text = "ﬁﬁ<s>a<s>b<s><s><s>"  # The tokens start at bytes 6, 10, 14, 17 and 20.
    [found] = both.ask([{"text": text, "flags": PARSE_SPECIAL, "plain": [0, 6, 9, 14, 15, 15, 19, 20]}])
    special = both.reference.token_to_id("<s>")
    first, second, third = both.expected(["ﬁﬁ", "a<s>b", "<s>"], 0)
    assert found == [*first, special, *second, special, *third, special]


def test_post_processors(pair):
    single = [{kind: {"id": name, "type_id": 0}} for kind, name in [("SpecialToken", "x"), ("Sequence", "A")]]
    tokens = {"x": {"id": "x", "ids": [5, 6], "tokens": ["a", "b"]}}
    template = {"type": "TemplateProcessing", "single": single + single[:1], "pair": [], "special_tokens": tokens}
    roberta = BYTE_LEVEL | {"type": "RobertaProcessing", "cls": ["a", 1], "sep": ["b", 2]}
    for processor, empty in [(template, [5, 6, 5, 6]), (roberta, [1, 2])]:
        both = pair(description(post_processor=processor))
        assert both.check(["", "ab"], ADD_SPECIAL)[0] == empty
        assert both.check(["", "ab"], 0)[0] == []


REFUSED = [
    ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("<!DOCTYPE html><html>", "HTML page"),
    ('{"model": {', "line 1"),
    ([], "not a tokenizer"),
    (description(model={"type": "Unigram"}), "model Unigram is not supported"),
    (description(model={"dropout": 0.1}), "dropout"),
    (description(model={"end_of_word_suffix": "</w>"}), "end_of_word_suffix"),
    (description(model={"vocab": {"a": 0}, "byte_fallback": True}), "byte_fallback"),
    (description(model={"vocab": {"a": 0}, "unk_token": "?"}), "unk_token"),
    (description(model={"vocab": []}), "no vocabulary"),
    (description(model={"vocab": {"a": -1}}), "no valid id"),
    (description(model={"vocab": {"a": 2**40}}), "the limit is"),
    (description(model={"vocab": {"a": 0, "b": 0}}), "two tokens have the id 0"),
    (description(model={"merges": None}), "no list of merges"),
    (description(model={"merges": ["a b", "ab"]}), "merge 1 is not a pair"),
    (description(model={"merges": [["x", "y"]]}), "merge 0 needs a token"),
    (description(added_tokens=[{"id": 1}]), "no content"),
    (description(normalizer={"type": "Precompiled"}), "normalizer Precompiled is not supported"),
    (description(decoder={"type": "WordPiece"}), "decoder WordPiece is not supported"),
    (description(post_processor={"type": "TemplateProcessing", "single": [{}]}), "does not define"),
    (description(pre_tokenizer=None), "no ByteLevel"),
    (description({"type": "Metaspace"}), "pre-tokenizer Metaspace is not supported"),
    (description(BYTE_LEVEL), "after ByteLevel"),
    (description(*[split("a")] * 17), "more than 16 steps"),
    (description(split("a", "Sideways")), "Sideways"),
    (description(split("(a")), "does not compile"),
    *[(description(split(text)), "unsupported syntax") for text in [r"\p{N}{1,3}+", "[a&&b]", "(?m:.)", r"\b", r"\p{"]],
]


@pytest.mark.parametrize("content, cause", REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusals_name_the_file_and_the_cause(probe, tmp_path, content, cause):
    path = tmp_path / "tokenizer.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    name, _, message = probe("tokenizer").fails(tmp_path, "unread").partition(":")
    assert name == str(path) and cause in message


def test_a_pattern_that_explodes_is_stopped(pair):
    both = pair(description(split("(a|aa)+(a|aa)+$")))
    both.requests.write_text(json.dumps([{"text": "a" * 200 + "b"}]))
    assert "too much work" in both.program.fails(both.path, both.requests)
