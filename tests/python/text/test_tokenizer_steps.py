"""Each step and option of tokenizer.json against the `tokenizers` library, on small vocabularies."""

import base64
import itertools
import json
import random
import unicodedata

import pytest
from tokenizers import pre_tokenizers

from support.tokenizer_probe import ADD_SPECIAL, PARSE_SPECIAL, Pair
from support.vocabularies import vocabulary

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


def sequence(key, *steps):
    return {"type": "Sequence", key: list(steps)}


def replace(pattern, content, kind="String"):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def metaspace(scheme="always", split=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def bert_normalizer(*flags):
    names = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    return {"type": "BertNormalizer"} | dict(zip(names, flags, strict=True))


PREPEND = {"type": "Prepend", "prepend": "▁"}
STRIP = {"type": "Strip", "strip_left": True, "strip_right": True}
FALLBACK = [f"<0x{byte:02X}>" for byte in range(256)]
STRIP_ONE = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
JOINING = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]


def characters(model=(), fallback=FALLBACK, merges=(), **parts):
    """BPE over characters. Some pairs never merge, so that the text can be cut there."""
    merges = [["▁", "a"], ["a", "b"], ["▁", "▁"], ["ab", "ab"], ["b", "▁a"], ["1", "1"], ["𝔞", "-"], *merges]
    tokens = ["<unk>", *fallback, *"▁ab1-𝔞", "bab", *map("".join, merges)]
    vocab = {token: number for number, token in enumerate(tokens)}
    bpe = {"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": "<unk>", "byte_fallback": True}
    return {"added_tokens": [], "model": bpe | dict(model)} | parts


def unigram(fallback=(), **model):
    rng = random.Random(4)
    tokens = ["<unk>", *fallback, *"ab-", "aa", "ab", "ba", "aab", "1a", "é1", "--", "---", "ab"]
    vocab = [[token, -rng.uniform(0, 12)] for token in tokens]
    return {"added_tokens": [], "model": {"type": "Unigram", "vocab": vocab, "unk_id": 0} | model}


def wordpiece(prefix="##", **model):
    tokens = ["[UNK]", "a", "ab", "é", "-", ".", "n't", *(prefix + token for token in ["b", "aa", "aab", "1"])]
    fields = {"unk_token": "[UNK]", "continuing_subword_prefix": prefix, "max_input_chars_per_word": 5}
    vocab = {token: number for number, token in enumerate(tokens)}
    return {"added_tokens": [], "model": {"type": "WordPiece", "vocab": vocab} | fields | model}


@pytest.mark.parametrize(
    "step",
    [bert_normalizer(True, True, None, True), {"type": "StripAccents"}, {"type": "Nmt"}],
    ids=lambda step: step["type"],
)
def test_character_maps_at_every_code_point(pair, step):
    pair(description(normalizer=step)).check(chunks(CHARACTERS))


def test_punctuation_and_white_space_at_every_code_point(pair):
    pair(description({"type": "Punctuation", "behavior": "Removed"}, {"type": "WhitespaceSplit"})).check(
        chunks(CHARACTERS)
    )


def test_precompiled_rules_at_every_code_point(pair, cached):
    step = json.loads((vocabulary(cached, "t5") / "tokenizer.json").read_text())["normalizer"]
    clusters = "".join("ª" + other for other in CHARACTERS[:0x3400])  # A short cluster takes its first rule alone.
    texts = mixtures("ae\r\n\t\0ªｶﾞ\u0301\u0323\u0600\u200d\u1100\u1161½", 2000)
    pair(description(normalizer=step)).check(chunks(CHARACTERS) + chunks(clusters) + texts)


def test_normalizer_options(pair):
    steps = [bert_normalizer(*flags) for flags in [(False, True, False, True), (True, False, True, False)]]
    steps += [PREPEND, STRIP, STRIP | {"strip_left": False}, STRIP | {"strip_right": False}, {"type": "Lowercase"}]
    steps += [replace("a-", ""), *(replace(text, "<>", "Regex") for text in [" {2,}", "(?<=a)b*", "(?<=a)$"])]
    for step in [*steps, sequence("normalizers", STRIP, PREPEND, replace(" ", "▁"))]:
        pair(description(normalizer=step)).check(mixtures("aab-  \n\x01\u3000ÉİΣ漢"))


def test_steps_after_byte_level_see_its_stand_ins(pair):
    digits = {"type": "Digits", "individual_digits": True}
    for step in [digits, {"type": "Punctuation", "behavior": "Removed"}, split("Ġa"), {"type": "Whitespace"}]:
        pair(description(pre_tokenizer=sequence("pretokenizers", BYTE_LEVEL, step))).check(
            mixtures("aab1- \n½²¡\xad\x7f")
        )


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(pair, scheme):
    tokens = [added("<s>", special=True), added("--", normalized=True)]
    before = [[], [{"type": "WhitespaceSplit"}]]
    for splits, normalizer, steps in itertools.product([False, True], [None, STRIP, replace("1", "")], before):
        step = metaspace(scheme, splits)
        steps = sequence("pretokenizers", *steps, step)
        both = pair(characters(added_tokens=tokens, normalizer=normalizer, pre_tokenizer=steps, decoder=step))
        both.check_decoding(both.check(mixtures([*"aab1-  ▁\n", "<s>"], 200)))


@pytest.mark.parametrize("fuse", [False, True])
def test_characters_without_tokens(pair, fuse):
    for content in [
        characters(),
        characters(fallback=FALLBACK[:0xD0]),
        characters({"byte_fallback": False}),
        characters({"unk_token": None}, fallback=[]),
        characters({"ignore_merges": True}),
        characters(fallback=FALLBACK[:0xD0], merges=[["a", "<0xC3>"], ["<unk>", "b"], ["<0x0A>", "<0x0A>"]]),
    ]:
        content["model"]["fuse_unk"] = fuse
        pair(content).check(["bab", *mixtures("aabb1-▁▁\né漢漢𝔞", 1000)])


def test_unigram(pair):
    for content in [unigram(), unigram(FALLBACK, byte_fallback=True), unigram(FALLBACK[:0xD0], byte_fallback=True)]:
        pair(content).check(mixtures([*"aab1--é漢", "<unk>", "<0x41>"], 1000))
    both = pair(unigram(unk_id=None))
    both.check(mixtures("ab-"))
    both.requests.write_text(json.dumps([{"text": "a漢"}]))
    assert "neither a token for '漢' nor an unk_id" in both.program.fails(both.path, both.requests)


def test_wordpiece(pair):
    for prefix, step in [("##", "BertPreTokenizer"), ("", "Whitespace")]:
        pair(wordpiece(prefix) | {"pre_tokenizer": {"type": step}}).check(mixtures("aaabb1- é#", 1000))


def test_decoders(pair):
    rng = random.Random(5)
    word = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    pool = [1 + byte for byte in "  é漢\n".encode()] + [*range(257, 275)]
    for content, ids in [
        *((characters(decoder=sequence("decoders", *JOINING, STRIP_ONE | {"start": n})), pool) for n in range(3)),
        (characters(decoder=sequence("decoders", metaspace(), *JOINING[1:])), pool),
        (characters(), pool),
        *((wordpiece() | {"decoder": word | {"cleanup": cleans}}, range(12)) for cleans in [False, True]),
    ]:
        pair(content).check_decoding([rng.choices(ids, k=rng.randint(0, 6)) for _ in range(1000)])


def test_ranges_follow_steps_that_write(pair):
    """As in Llama 2's older file, where the special token is looked for as "▁<s>"."""
    steps = sequence("normalizers", STRIP, PREPEND, replace(" +", "▁", "Regex"))
    tokens = [added("<s>", special=True, normalized=True), added("--", normalized=True)]
    both = pair(characters(added_tokens=tokens, normalizer=steps, decoder=sequence("decoders", *JOINING)))
    special, users = both.reference.token_to_id("<s>"), mixtures("ab  --")
    hostile = ["<s>", "a  <s>", " <s> <s> "]

    def request(user):
        return {"text": f" <s> {user} <s>", "flags": PARSE_SPECIAL, "plain": [5, 5 + len(user)]}

    trimmed = [user + "a" for user in users]  # A user's last space would be a part of the template's token.
    assert both.ask([*map(request, trimmed)]) == both.expected([request(user)["text"] for user in trimmed])
    assert [ids.count(special) for ids in both.ask([request(user + "a") for user in hostile])] == [2, 2, 2]
    both.check_decoding(both.check(users))


def test_a_normalizer_that_explodes_is_stopped(pair):
    both = pair(description(normalizer=sequence("normalizers", *[replace("a", "a" * 100)] * 8)))
    both.requests.write_text(json.dumps([{"text": "a"}]))
    assert "makes more than 65600 bytes" in both.program.fails(both.path, both.requests)


def precompiled(data):
    return description(normalizer={"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()})


REFUSED = [
    ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("<!DOCTYPE html><html>", "HTML page"),
    ('{"model": {', "line 1"),
    ([], "not a tokenizer"),
    (description(model={"type": "Unigram"}), "model Unigram is not supported after ByteLevel"),
    (characters({"type": "WordLevel"}), "model WordLevel is not supported"),
    (unigram(unk_id=99), "unk_id"),
    (unigram(vocab=[["a", None]]), "no valid score"),
    (unigram(vocab=["a"]), "not a token and its score"),
    (wordpiece(unk_token="?"), "unk_token is not in"),
    (wordpiece(max_input_chars_per_word=-1), "max_input_chars_per_word"),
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
    (description(normalizer={"type": "ByteLevel"}), "normalizer ByteLevel is not supported"),
    (description(normalizer=sequence("normalizers", *[PREPEND] * 33)), "more than 32 steps"),
    (precompiled(b"\x08\0\0\0abcd"), "charsmap is damaged"),
    (precompiled(b"\x04\0\0\0abcd\xff"), "is damaged"),
    (characters(decoder=sequence("decoders", STRIP_ONE)), "Strip is not supported there"),
    (characters(decoder=sequence("decoders", *JOINING, STRIP_ONE | {"stop": 1})), "at the start"),
    (characters(decoder=replace("a", "b", "Regex")), "only for a String"),
    (description(decoder={"type": "WordPiece"}), "decoder WordPiece is not supported"),
    (description(post_processor={"type": "TemplateProcessing", "single": [{}]}), "does not define"),
    (description(pre_tokenizer=None), "needs the pre-tokenizer ByteLevel"),
    (description({"type": "UnicodeScripts"}), "pre-tokenizer UnicodeScripts is not supported"),
    (description(metaspace() | {"replacement": "ab"}), "not one character"),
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
