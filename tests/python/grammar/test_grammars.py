"""Grammars against jsonschema, Python's re, ipaddress and datetime, and llguidance's masks."""

import datetime
import ipaddress
import itertools
import json
import os
import random
import re
from decimal import Decimal
from pathlib import Path

import jsonschema
import llguidance
import llguidance.numpy
import numpy as np
import pytest

from support.matchers import Engine, Matcher, RefusedError


@pytest.fixture(scope="module")
def engine(smollm):
    return Engine(Path(os.environ["PIPPIN_LIBRARY"]), smollm / "tokenizer.json")


@pytest.fixture(scope="module")
def takes(engine, smollm):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    return lambda grammar, text: grammar.takes(tokenizer.encode(text).ids)


KEYS = ["a", "b", "c"]
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 6, 1.5, -0.25, "", "a", "b", "ab", "abc", 'é"\n']


def random_value(chance, depth=2):
    kind = chance.randrange(4 if depth else 2)
    if kind < 2:
        return chance.choice(SCALARS)
    if kind == 2:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return {key: random_value(chance, depth - 1) for key in chance.sample([*KEYS, "z"], chance.randrange(4))}


def random_schema(chance, depth=3, inside=False):
    def same():
        return random_schema(chance, depth - 1, inside)

    def inner():
        return random_schema(chance, depth - 1, True)

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    counts = [f"{bound}{noun}" for bound in ["min", "max"] for noun in ["Length", "Items", "Properties"]]
    keywords = {
        "type": lambda: chance.sample(types, chance.randint(1, 4)),
        "enum": lambda: [random_value(chance, 1) for _ in range(5)],
        "required": lambda: chance.sample(KEYS, chance.randint(1, 2)),
        "pattern": lambda: chance.choice(["^a", "b$", "^[ab]*$", "c|^$"]),
        "multipleOf": lambda: chance.choice([2, 3, 0.5]),
        "dependentRequired": lambda: {"a": ["b"]},
        chance.choice(counts): lambda: chance.randrange(3),
        chance.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): lambda: chance.choice([0, 1.5]),
    }
    if inside:
        keywords["$ref"] = lambda: "#"
    if depth:
        keywords |= {
            "properties": lambda: {key: inner() for key in chance.sample(KEYS, 2)},
            "patternProperties": lambda: {"^[ab]": inner(), "b|z": inner()},
            "additionalProperties": lambda: chance.choice([False, inner()]),
            "propertyNames": lambda: {"pattern": "^[abz]"},
            "items": inner,
            "prefixItems": lambda: [inner(), inner()],
            "dependentSchemas": lambda: {"b": same()},
            **{name: lambda: [same(), same()] for name in ["allOf", "anyOf", "oneOf"]},
            **dict.fromkeys(["not", "if"], same),
        }
    schema = {name: keywords[name]() for name in chance.sample(list(keywords), chance.randrange(4))}
    return schema | ({"then": same(), "else": same()} if "if" in schema else {})


def orders(value):
    """The value with its keys in every order."""
    if isinstance(value, list):
        return [list(items) for items in itertools.product(*map(orders, value))]
    if not isinstance(value, dict):
        return [value]
    return [
        dict(zip(keys, items, strict=True))
        for keys in itertools.permutations(value)
        for items in itertools.product(*(orders(value[key]) for key in keys))
    ]


def test_random_schemas_take_what_jsonschema_takes(engine, takes):
    chance, seen = random.Random(1), {True: 0, False: 0, "walks": 0}
    enders = engine.enders()
    for _ in range(400):
        schema = random_schema(chance)
        validator = jsonschema.Draft202012Validator(schema)
        values = [random_value(chance) for _ in range(25)]
        try:
            grammar = engine.schema(schema)
        except RefusedError as refusal:
            if "no text" in str(refusal):
                assert not any(map(validator.is_valid, values)), schema
            else:
                assert re.search(r'"\w+"', str(refusal)), schema
            continue
        for value in values:
            valid = validator.is_valid(value)
            texts = (json.dumps(each, ensure_ascii=False) for each in (orders(value) if valid else [value]))
            assert any(takes(grammar, text) for text in texts) == valid, (schema, value)
            seen[valid] += 1
        for text in filter(None, (grammar.walk(chance, enders) for _ in range(3))):
            assert validator.is_valid(json.loads(text.decode(), parse_float=Decimal)) or validator.is_valid(
                json.loads(text)
            ), (schema, text)
            seen["walks"] += 1
    assert min(seen.values()) > 800, seen


def random_pattern(chance, depth=2):
    atoms = ["a", "b", "-", ".", "[ab]", "[^a]", r"\w", r"\W", "[a-]", r"\x61", "é", "[b-é]"]

    def piece():
        if chance.random() < 0.15:
            return chance.choice("^$")
        grouped = depth and chance.random() < 0.3
        atom = f"({chance.choice(['', '?:'])}{random_pattern(chance, depth - 1)})" if grouped else chance.choice(atoms)
        return atom + chance.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])

    return "|".join("".join(piece() for _ in range(chance.randrange(4))) for _ in range(chance.randint(1, 2)))


def test_random_patterns_match_what_re_matches(engine, takes):
    chance = random.Random(2)
    texts = ["".join(letters) for size in range(4) for letters in itertools.product("ab-é", repeat=size)]
    for index in range(120):
        pattern = random_pattern(chance)
        if index % 4 == 0:
            pattern = f"^(?{chance.choice('=!')}{random_pattern(chance, 0)}){pattern}"
        reference = re.compile(pattern, re.ASCII)
        for match, spell, source, make in [
            (reference.fullmatch, "{}", pattern, engine.regex),
            (reference.search, '"{}"', {"type": "string", "pattern": pattern}, engine.schema),
        ]:
            try:
                grammar = make(source)
                taken = [text for text in texts if takes(grammar, spell.format(text))]
            except RefusedError as refusal:
                assert "no text" in str(refusal), source
                taken = []
            assert taken == [text for text in texts if match(text)], source


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"[^\n]{0,12}", "The café 日本"),
        (r"(.|\n)*x", 'Any "text"\n😀 x'),
        (r"[0-9]{3}-[a-zA-Zà-ÿ ]+(\.|!{2})", "123-déjà vu!!"),
        (r"\p{Lu}\p{Ll}+", "Élan"),
    ],
)
def test_masks_are_those_of_llguidance(engine, smollm, pattern, text):
    tokenizer = llguidance.LLTokenizer(str(smollm / "tokenizer.json"), eos_token=2)
    spelled = pattern.replace("(.|", r"([^\n\r\u2028\u2029]|")  # Its dot takes more.
    theirs = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_regex(spelled))
    ours, words = Matcher(engine.regex(pattern)), llguidance.numpy.allocate_token_bitmask(1, engine.size)
    for token in tokenizer.tokenize_str(text):
        llguidance.numpy.fill_next_token_bitmask(theirs, words)
        wanted = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
        differing = np.flatnonzero(ours.allowed() != wanted)
        # Unicode's versions differ in which starts of a character lead to a letter. Its masks hold the stop token.
        whole = [each for each in differing if "\\p" not in pattern or engine.token_bytes(int(each)).isascii()]
        assert whole == ([2] if ours.complete() else [])
        assert ours.step(token) and theirs.consume_token(token)
    assert ours.complete()


def test_bounds_are_exact(engine, takes):
    numerals = "-1000 -100.5 -100 -99 -10 -1 -0.5 -0.05 0 0.0 0.05 0.050 0.051 0.5 1 1.0 9 10 99.99 100 100.01 1000"
    tests = {
        "minimum": Decimal.__ge__,
        "maximum": Decimal.__le__,
        "exclusiveMinimum": Decimal.__gt__,
        "exclusiveMaximum": Decimal.__lt__,
        "multipleOf": lambda value, factor: value % factor == 0,
    }
    for (keyword, test), bound in itertools.product(tests.items(), [-100.5, -100, -1, 0, 1e-7, 0.05, 1, 10, 100, 1e20]):
        if keyword == "multipleOf" and not 0 < bound < 1e20:
            continue
        grammar = engine.schema({"type": "number", keyword: bound})
        taken = [text for text in numerals.split() if takes(grammar, text)]
        assert taken == [text for text in numerals.split() if test(Decimal(text), Decimal(str(bound)))], (
            keyword,
            bound,
        )
    assert not takes(engine.schema({"exclusiveMaximum": 1}), "0.99999999999999999")  # It is read as 1.
    assert not takes(engine.schema({"maximum": 5, "exclusiveMaximum": True}), "5")
    assert takes(engine.schema({"minimum": 0}), "1e-06")
    assert not takes(engine.schema({"minimum": 1e-5}), "1e-06")


@pytest.mark.parametrize(
    ("name", "read", "good", "bad"),
    [
        ("date", datetime.date.fromisoformat, "2000-02-29", "1900-02-29"),
        (
            "date-time",
            lambda text: datetime.datetime.fromisoformat(text.upper()),
            "2024-12-31T23:59:59.5+01:00",
            "2024-04-31T10:00:00Z",
        ),
        ("ipv4", ipaddress.IPv4Address, "192.168.0.255", "192.168.0.256"),
        ("ipv6", ipaddress.IPv6Address, "fe80::1:10.0.0.1", "1::2::3"),
        ("email", str, "a.b+c@example.org", "a..b@example.org"),
        ("uri", str, "https://user@[::1]:80/a%20b?c=d#e", "/no/scheme"),
        ("hostname", str, "a-b.example", "a" * 64),
        ("duration", str, "P1Y2MT3H", "PT"),
    ],
)
def test_formats(engine, takes, name, read, good, bad):
    grammar, chance = engine.schema({"type": "string", "format": name}), random.Random(3)
    assert takes(grammar, f'"{good}"')
    assert not takes(grammar, f'"{bad}"')
    enders = engine.enders()
    for _ in range(0 if read is str else 40):
        read(json.loads(grammar.walk(chance, enders)))


STRICT = {"properties": {"b": {}, "a": {}}, "required": ["a", "b"], "additionalProperties": False}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRICT, '{"b": 1, "a": 2}', '{"a": 2, "b": 1}'),
        ({"required": ["a"]}, '{"a": 1, "z": 2}', '{"z": 2, "a": 1}'),
        ({"properties": {"a": {"type": "null"}}}, '{"aa": 1}', r'{"\u0061": 1}'),
        ({"properties": {"a": {}}}, '{"a": 1}', '{"a": 1, "a": 2}'),
        ({"maxLength": 1}, r'"\ud83d\ude00"', r'"\ud83d"'),
        ({}, "[\n" + " " * 64 + "1]", "[\n" + " " * 65 + "1]"),
        ({}, "[ ]", "[  ]"),
        ({"$defs": {"a/b c": {"const": 1}}, "$ref": "#/$defs/a~1b%20c"}, "1", "2"),
        ({"$defs": {"x": {"$anchor": "one", "const": 1}}, "$ref": "#one"}, "1", "2"),
        (
            {
                "$id": "https://example.org/a/root",
                "$defs": {"n": {"const": 2}, "x": {"$id": "part", "$defs": {"n": {"const": 1}}, "$ref": "#/$defs/n"}},
                "$ref": "/a/part",
            },
            "1",
            "2",
        ),
        (DRAFT_7 | {"definitions": {"x": {"maximum": 5}}, "$ref": "#/definitions/x", "minimum": 3}, "1", "6"),
        (DRAFT_7 | {"items": [{"const": 1}], "additionalItems": {"const": 2}}, "[1, 2]", "[1, 1]"),
        ({"type": "string", "uniqueItems": True, "format": "colour", "x-note": {"not": 1}}, '"a"', "[]"),
    ],
)
def test_spellings_and_references(engine, takes, schema, good, bad):
    grammar = engine.schema(schema)
    assert takes(grammar, good)
    assert not takes(grammar, bad)


def chain(count, link):
    return {"$defs": {str(i): link(f"#/$defs/{i + 1}") for i in range(count)} | {str(count): {}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"tags": {"uniqueItems": True}}}, '"uniqueItems" cannot be enforced, at #/properties/tags'),
        ({"contains": {}}, '"contains"'),
        ({"unevaluatedProperties": False}, '"unevaluatedProperties"'),
        ({"format": "regex"}, '"format" regex'),
        ({"not": {"items": {"const": 1}}}, '"items" cannot be enforced under "not"'),
        ({"minProperties": 2}, '"minProperties"'),
        ({"multipleOf": 10001}, '"multipleOf"'),
        ({"$ref": "https://example.org/other"}, "another document"),
        ({"$ref": "#/$defs/gone"}, "leads nowhere"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"anyOf": [{"$ref": "#"}]}, "leads back to itself"),
        ({"name": "x", "schema": {"type": "null"}}, "a wrapper"),
        ({"type": "str"}, "and not str"),
        ({"properties": {"name": "string"}}, "not the string string"),
        ({"required": True}, '"required" must be an array'),
        ({"minLength": -1}, '"minLength" must be a whole number'),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no text can match"),
        ({"maximum": 10**401}, "too large"),
        *(
            ({"pattern": pattern}, message)
            for pattern, message in [
                (r"(a)\1", "back-reference"),
                (r"\bword", "word boundary"),
                ("a(?=b)", "look-around"),
                ("(?i)a", "flags"),
                ("(a", "not closed"),
                ("a)", "closes nothing"),
                ("[a", "unfinished"),
                ("[b-a]", "backward"),
                ("*", "nothing to repeat"),
                ("[[:alpha:]]", "POSIX"),
                (r"\p{Greek}", "general category"),
                ("a{1000001}", "above a million"),
                ("(" * 65 + ")" * 65, "64 deep"),
                ("a" * 65537, "the limit is 65536"),
            ]
        ),
        ({"description": "a" * (4 << 20)}, "the limit is 4194304"),
        ({"patternProperties": {f"^{i}$": {} for i in range(33)}}, "more than 32"),
        (chain(600, lambda to: {"items": {"$ref": to}}), "512 deep"),
        (chain(40, lambda to: {"allOf": [{"$ref": to}] * 2}), "too complex"),
        ({"dependentRequired": {str(i): [f"x{i}"] for i in range(40)}}, "too complex"),
        ({"pattern": "^[ab]*a[ab]{40}$", "not": {"pattern": "a[ab]{40}$"}}, "too complex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(engine, schema, message):
    with pytest.raises(RefusedError, match=re.escape(message)):
        engine.schema(schema)
