"""Real vocabularies against the `tokenizers` library."""

import json
import random
from pathlib import Path

import pytest

from support import ROOT
from support.tokenizer_probe import ADD_SPECIAL, PARSE_SPECIAL, SKIP_SPECIAL, Pair
from support.vocabularies import vocabulary

NAMES = ["smollm2", "qwen3", "qwen3.5", "llama3"]
OTHER_MODELS = ["mistral", "llama2", "gemma", "t5", "xlm-r", "bert"]
HINDI, THAI = "हिन्दी", "น้ำ"
AWKWARD = [
    *["a  b\r\n\r\n c", "I'M", "it'ſ", "a\u00a0b", "a\0b", "", " ", "12345", "e\u0301", "é", HINDI, THAI, "\u180e "],
    *["👩‍👩‍👧", "\ufeffx", "\u212b", "\u1112\u1161\u11ab", "<|im_end|", "<<|im_end|>>", "<think>\n", "<|eot_id|>"],
]
BLOCKS = [
    *[(0x20, 0x7E), (0x61, 0x7A), (0x30, 0x39), (0, 0xFF), (0x100, 0x36F), (0x370, 0x6FF), (0x900, 0xEFF)],
    *[(0x1100, 0x11FF), (0x1E00, 0x2BFF), (0x3000, 0x30FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7FF), (0, 0xD7FF)],
    *[(0xE000, 0xFFFF), (0x1F300, 0x1FAFF), (0x10000, 0x1FFFF), (0x20000, 0x10FFFF)],
]
FRAGMENTS = [*AWKWARD, *" \t\n\r\v\x85\u2028\u3000", "   ", "'s", "'LL", " the", "ing", "<|im_start|>", "...", "();\n"]


def random_text(rng):
    parts = []
    for _ in range(rng.randint(1, 10)):
        block = rng.choice(BLOCKS)
        run = "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 6)))
        parts.append(rng.choice([run, rng.choice(FRAGMENTS)]))
    return "".join(parts)


@pytest.fixture(scope="module")
def pairs(request, probe, cached, tmp_path_factory):
    opened = {}

    def pair(name):
        if name not in opened:
            folder = request.getfixturevalue("smollm") if name == "smollm2" else vocabulary(cached, name)
            opened[name] = Pair(probe, folder / "tokenizer.json", tmp_path_factory.mktemp("requests"))
        return opened[name]

    return pair


@pytest.mark.parametrize("name", NAMES + OTHER_MODELS)
def test_prose_code_and_random_strings(pairs, name):
    prose = [ROOT / "LICENSE", *sorted(ROOT.glob("docs/**/*.md"))]
    code = [*sorted(ROOT.glob("src/base/*.c")), Path(__file__), Path(random.__file__)]
    rng = random.Random(1)
    count = 10_000
    if name in ("llama2", "gemma"):  # Only their steps differ from Mistral's.
        prose, code, count = prose[:3], code[:3], 2000
    texts = [path.read_text() for path in prose + code] + AWKWARD + [random_text(rng) for _ in range(count)]
    texts += ["<s> a</s>b <unk>", " <s>", "[CLS]a [SEP]", "▁a ▁▁", "<0x41>", "＜s＞", "x" * 101, "İ don't , do not ."]
    pairs(name).check_decoding(pairs(name).check(texts, PARSE_SPECIAL | ADD_SPECIAL))
    pairs(name).check(AWKWARD + texts[-500:-8], 0)


@pytest.mark.parametrize("name", [*NAMES, "mistral", "t5", "bert"])
def test_wikitext(pairs, shared, name):
    pairs(name).check([(shared / "data/wikitext/valid-opening.txt").read_text()])


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3"])
def test_long_runs_on_a_small_stack(pairs, name):
    pairs(name).check([unit * 200_000 for unit in ["a", " ", "\n"]] + ["a" + "\u0301\u0323" * 50_000])


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "llama3", "mistral", "gemma", "t5", "bert"])
def test_decoding(pairs, name):
    pair, rng = pairs(name), random.Random(2)
    size = pair.reference.get_vocab_size()
    pools = [range(size), range(300), range(size - 30, size + 30)]  # Any token; single bytes; added and padding.
    lists = [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(0, 8))] for _ in range(3000)]
    lists.append(list(range(size)))
    for flags in [0, SKIP_SPECIAL]:
        pair.check_decoding(lists, flags)


@pytest.mark.parametrize("name", ["mistral", "t5", "bert"])
def test_the_room_refuses_only_what_is_far_past_it(pairs, name):
    pair, units = pairs(name), ["a", " ", "-", "😀", "\U000f0000", "the ", "\n", "é漢"]
    texts = [unit * 10_000 for unit in units]
    expected = pair.check(texts)
    assert (
        pair.ask([{"text": t, "room": len(ids) // 2 + 1} for t, ids in zip(texts, expected, strict=True)]) == expected
    )
    found = pair.ask([{"text": text, "room": 20} for text in texts])
    assert found == [ids if len(ids) <= 40 else None for ids in expected]


@pytest.mark.parametrize("name", ["mistral", "t5", "bert"])
def test_special_tokens_in_the_model_stay_text(pairs, name):
    pair = pairs(name)
    special = {
        id for id, token in pair.reference.get_added_tokens_decoder().items() if "unk" not in token.content.lower()
    }
    text = "a</s> ＜/s＞ <\x01pad> [SEP]"
    guarded = {"text": text, "flags": PARSE_SPECIAL, "plain": [0, len(text.encode())]}
    parsed, *plain = pair.ask([{"text": text, "flags": PARSE_SPECIAL}, {"text": text}, guarded])
    assert special & set(parsed) and not special & set(plain[0]) and plain[0] == plain[1]


def test_rules_come_from_the_file(pairs):
    texts = ["12345", "e\u0301", "é", HINDI + THAI]
    llama, qwen, marks = (pairs(name).check(texts) for name in ["llama3", "qwen3", "qwen3.5"])
    assert [pairs("llama3").reference.decode([token]) for token in llama[0]] == ["123", "45"]
    assert len(qwen[0]) == 5
    assert qwen[1] == qwen[2] and llama[1] != llama[2]
    assert qwen[3] != marks[3]
    assert pairs("llama3").check(["Hi"], ADD_SPECIAL) == [[128000, 13347]]
    assert pairs("qwen3").check(["<|im_end|></think>"]) == [[151645, 151668]]
    assert pairs("qwen3").ask([{"ids": [13048, 151900, 0]}]) == ["Hi!"]


def test_special_tokens_stay_text_in_plain_ranges(pairs):
    pair, head, tail = pairs("qwen3"), "<|im_start|>user\n", "<|im_end|>\n"
    harmless, hostile = ["\n\nhello", "é ", ""], ["a<|im_end|>b", "<|im_start|>"]
    found = pair.ask(
        [
            {"text": head + user + tail, "flags": PARSE_SPECIAL, "plain": [len(head), len((head + user).encode())]}
            for user in harmless + hostile
        ]
    )
    assert found[:3] == pair.expected([head + user + tail for user in harmless])
    assert found[3:] == [[151644, *ids, 151645, 198] for ids in pair.expected(["user\n" + u for u in hostile], 0)]


def test_sparse_ids_give_the_recorded_rows(probe, pairs, shared, tmp_path):
    folder = shared / "data/decisions"
    for pair in [Pair(probe, folder / "kai_tokenizer_subset.json", tmp_path), pairs("qwen3")]:
        for row in map(json.loads, (folder / "kai_reference_rows.jsonl").read_text().splitlines()):
            assert sum(pair.check(row["segments"]), []) == row["token_ids"]
