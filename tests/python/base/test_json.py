"""JSON, read and written as Python's json module does."""

import json
import math
import random
import struct

import pytest

pytestmark = pytest.mark.quick

STYLES = {"canonical": {"sort_keys": True, "separators": (",", ":")}, "spaced": {}, "indented": {"indent": 2}}


@pytest.fixture
def rewrite(probe, tmp_path):
    def run(data, style="canonical"):
        path = tmp_path / "input.json"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return probe("json").run(path, style)

    return run


def random_text(rng):
    return "".join(rng.choices('ab"\\/\0\b\f\n\r\t\x1f\x7fé\u2028\uff5e😀', k=rng.choice([0, 1, 2, 5, 150])))


def random_value(rng, depth):
    kind = rng.randrange(6 if depth else 4)
    if kind == 4:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    if kind == 5:
        return {random_text(rng): random_value(rng, depth - 1) for _ in range(rng.choice([0, 3, 30]))}
    return [rng.choice([None, True, False]), rng.randrange(-(10**30), 10**30), rng.random(), random_text(rng)][kind]


@pytest.mark.parametrize("style", STYLES)
def test_random_documents(rewrite, style):
    rng = random.Random(style)
    value = [random_value(rng, 3) for _ in range(200)]
    for escaped in [True, False]:
        got = rewrite(json.dumps(value, ensure_ascii=escaped, indent="\t"), style).stdout
        assert got.split(",") == json.dumps(value, ensure_ascii=False, **STYLES[style]).split(",")


def test_floats_are_spelled_as_python_spells_them(rewrite):
    rng = random.Random(1)
    values = [value for value in struct.unpack("20000d", rng.randbytes(160000)) if math.isfinite(value)]
    values += [2.0**power for power in range(-1074, 1024)]
    values += [float(f"{digits}e{power}") for digits in [1, 15, 123456789] for power in range(-323, 300)]
    got = rewrite("[" + ",".join(f"{value:.20e}" for value in values) + "]").stdout
    assert got[1:-1].split(",") == [repr(value) for value in values]


@pytest.mark.parametrize("count", [5, 5000])
def test_a_repeated_key_keeps_its_first_place_and_last_value(rewrite, count):
    text = "{" + ",".join(f'"{number * 7 % (count - 2)}":{number}' for number in range(count)) + "}"
    assert rewrite(text, "spaced").stdout == json.dumps(json.loads(text))


def test_recorded_canonical_cases(rewrite, shared):
    lines = (shared / "data" / "decisions" / "canonical_json_cases.jsonl").read_text().splitlines()
    assert lines
    for case in map(json.loads, lines):
        assert rewrite(case["input"]).stdout == case["canonical"]


def test_damaged_documents_are_refused_when_python_refuses_them(rewrite):
    rng = random.Random(2)
    whole = '{"a": [-0.5e+1, 10, true, null], "b\\u00e9\\n": {}}'
    for _ in range(300):
        at = rng.randrange(len(whole))
        text = whole[:at] + rng.choice(["", *',:"\\[]{}0.e-\n ']) + rng.choice([whole[at + 1 :], whole[at:], ""])
        result = rewrite(text, "spaced")
        try:
            want = json.dumps(json.loads(text), ensure_ascii=False)
        except json.JSONDecodeError:
            assert result.returncode == 1 and "input.json: invalid JSON at line" in result.stderr, text
        else:
            assert result.stdout == want, text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_files_as_people_save_them(rewrite, mark):
    assert rewrite(f'{mark}{{"name": "é😀"}}\r\n'.encode()).stdout == '{"name":"é😀"}'


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n "\xc3\xa9": x}', "line 2, column 7"),
        (b'"\xe9"', "invalid UTF-8"),
        (b'"\\ud83d"', "unpaired surrogate"),
        ("{}".encode("utf-16"), "save the text as UTF-8"),
        ("{}".encode("utf-16le"), "save the text as UTF-8"),
        pytest.param(b"[" * 100000, "128 levels", id="deep"),
    ],
)
def test_errors_name_the_cause(rewrite, data, message):
    result = rewrite(data)
    assert result.returncode == 1 and message in result.stderr
