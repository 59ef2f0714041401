"""The template language, construct by construct, against Jinja2."""

import json
import random

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from support import DATA
from support.templates import NOW, render, request, write_folder

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:invalid escape sequence")]

FORMAT, UNSUPPORTED, ARGUMENT, LIMIT = 3, 4, 5, 6
MESSAGES = [{"role": "user", "content": " a<|é|>\nb "}]
VARIABLES = {
    "s": " Héllo, wörld-😀 it's\u00a0",
    "d": {"b": 1, "A": [1.0, None, True], "items": "key", "pop": 2},
    "people": [{"n": "bo", "age": 3, "x": {"y": 1}}, {"n": "Al", "age": 3}, {"n": "cy", "age": 1}],
    "big": 10**30,
}

KINDS = "defined undefined none boolean integer float number string mapping sequence iterable callable true false"
VALUES = ["nothing", "none", "true", "0", "1.5", "big", "s", "[]", "()", "d", "d.items()", "range(1)", "[] | select"]


def cases(name):
    """One template a line."""
    return (DATA / "jinja" / name).read_text(encoding="utf-8").splitlines()


def reference(source):
    """What Jinja2 renders when set up as transformers sets it up, or None when it fails."""

    def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)

    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = tojson
    try:
        return jinja.from_string(source).render(strftime_now=NOW.replace(tzinfo=None).strftime, **VARIABLES)
    except Exception:
        return None


@pytest.fixture
def ours(probe, tmp_path):
    def run(sources, messages=MESSAGES):
        folders = [write_folder(tmp_path / str(number), source) for number, source in enumerate(sources)]
        return render(probe, tmp_path, [request(folder, messages, **VARIABLES) for folder in folders])

    return run


def compare(ours, sources, least_rendered):
    wanted = [reference(source) for source in sources]
    rows = zip(sources, ours(sources), wanted, strict=True)
    wrong = [f"{source!r}: {got}, not {want!r}" for source, got, want in rows if got.get("text") != want]
    assert not wrong, "\n".join(wrong[:20])
    assert sum(want is not None for want in wanted) >= least_rendered * len(sources)


def test_constructs_render_as_in_jinja(ours):
    compare(ours, cases("rendered.txt"), 1)


def test_mistakes_are_refused_as_in_jinja(ours):
    sources = cases("refused.txt")
    for source, got in zip(sources, ours(sources), strict=True):
        assert reference(source) is None and got.get("status") in (FORMAT, ARGUMENT), source


def test_kinds_of_values(ours):
    compare(ours, ["".join(f"{{{{ ({value}) is {kind} }}}}" for kind in KINDS.split()) for value in VALUES], 1)


def test_letter_case(ours):
    rng = random.Random(3)
    forms = "[t.lower(), t.upper(), t.title(), t.capitalize(), t | title, t.islower(), t.isupper()] | tojson"
    texts = ["".join(rng.choices("ΣΣΣΑa .:\u2019\u0301\u00adªʰⅷⅧⓐ1-", k=rng.randint(1, 5))) for _ in range(300)]
    compare(ours, [f"{{% set t = '{text}' %}}{{{{ {forms} }}}}" for text in texts], 1)


def test_white_space_around_random_tags(ours):
    rng = random.Random(1)

    def space():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\u00a0", "x", ""], k=rng.randrange(4)))

    def tag(start, inside, end):
        return start + rng.choice(["", "", "-", "+"]) + inside + rng.choice(["", "", "-", "+" * (end != "}}")]) + end

    def piece():
        opening, closing = rng.choice([(" if 1 ", " endif "), (" raw ", " endraw ")])
        block = tag("{%", opening, "%}") + space() + tag("{%", closing, "%}")
        return space() + rng.choice([block, tag("{{", " 1 ", "}}"), tag("{#", " c ", "#}")])

    compare(ours, [piece() + piece() + piece() + space() for _ in range(600)], 0.8)


def test_random_operators_group_as_in_jinja(ours):
    rng = random.Random(2)
    operators = ["+", "-", "*", "/", "//", "%", "~", "and", "or", "==", "<", ">=", "!=", "if", "and not"]

    def operand():
        return (
            rng.choice(["", "", "-"]) + rng.choice(["0", "2", "7", "2.5", "d.b", "true"]) + rng.choice(["", "", "|abs"])
        )

    sources = [" ".join(f"{operand()} {rng.choice(operators)}" for _ in range(4)) + " 3" for _ in range(600)]
    compare(ours, ["{{ " + source + " }}" for source in sources], 0.5)


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("\n\n{{ 1 | wordwrap }}", UNSUPPORTED, "line 3: the filter 'wordwrap'"),
        ("{{ s.zfill(3) }}", UNSUPPORTED, "'zfill'"),
        ("{{ (1).real }}", UNSUPPORTED, "'real'"),
        ("{{ range(2)['stop'] }}", UNSUPPORTED, "'stop'"),
        ("{% macro m() %}{% endmacro %}{{ m.name }}", UNSUPPORTED, "'name'"),
        ("{% include 'x' %}", UNSUPPORTED, "'include'"),
        ("{% for x in [] recursive %}{% endfor %}", UNSUPPORTED, "recursive"),
        ("{{ 2 ** 64 }}", UNSUPPORTED, "64 bits"),
        ("{{ '{:>3}'.format(1) }}", UNSUPPORTED, "':>3'"),
        ("{{ d.items }}", UNSUPPORTED, "printing a function"),
        ("a\n{% if 1 %}", FORMAT, "chat_template.jinja: chat template: line 2: expected 'endif'"),
        ("{{ nothing.x }}", ARGUMENT, "'nothing' is undefined"),
        ("{{ raise_exception('No ' ~ 1) }}", ARGUMENT, "No 1"),
        pytest.param("{{ " + "(" * 100000 + " }}", LIMIT, "nested", id="brackets"),
        pytest.param("{{ " + "not " * 100000 + " }}", LIMIT, "nested", id="nots"),
        pytest.param("{{ 1" + " + 1" * 100000 + " }}", LIMIT, "nested", id="sum"),
        pytest.param("{% if 1 %}" * 50000, LIMIT, "nested", id="ifs"),
        pytest.param("x" * (2**20 + 1), LIMIT, "bytes", id="size"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", LIMIT, "nested"),
        ("{% set n = namespace() %}{% set n.n = n %}{{ n }}", LIMIT, "nested"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", LIMIT, "steps"),
        ("{{ 'x' * 9999 * 9999 }}", LIMIT, "text of more than"),
        ("{{ [1] * 9999 * 99999 }}", LIMIT, "memory"),
        ("{{ range(100001) }}", LIMIT, "range"),
    ],
)
def test_refusals_name_their_cause(ours, source, status, message):
    (got,) = ours([source])
    assert got["status"] == status and message in got["error"], got


def test_gathering_a_long_conversation_stays_within_the_limits(ours):
    source = (
        "{% set n = namespace(t='') %}{% for m in messages %}{% set n.t = n.t + m.content + '|' %}{% endfor %}{{ n.t }}"
    )
    assert ours([source], [{"content": "x" * 200}] * 10000)[0]["text"] == ("x" * 200 + "|") * 10000


@pytest.mark.parametrize(
    ("expression", "covered"),
    [
        ("'<|' + m.role + '|>' + m.content ~ '<|end|>'", [" a<|é|>\nb "]),
        ("m.content | trim | upper", ["A<|É|>\nB"]),
        ("m.content.split('\n') | join('#')", [" a<|é|>", "b "]),
        ("('#' + m.content)[:4] + m.content[::-1][:2]", [" a< b"]),
        ("m.content | replace('é', '#')", [" a<|", "|>\nb "]),
        ("m.content | tojson(ensure_ascii=true)", [" a<|\\u00e9|>\\nb "]),
        ("[m.content]", [" a<|é|>\\nb "]),
        ("'#%s#' % m.content | trim | indent(1)", ["a<|é|>", "b"]),
        ("wrap('#{}'.format(m.content))", [" a<|é|>\nb "]),
    ],
)
def test_ranges_follow_the_messages_text(ours, expression, covered):
    (got,) = ours(["{% macro wrap(x) %}({{ x }}){% endmacro %}{% set m = messages[0] %}é{{ " + expression + " }}."])
    assert [got["text"].encode()[begin:end].decode() for begin, end in got["ranges"]] == covered


def test_a_role_that_is_not_a_bare_word_is_users_text(ours):
    assert ours(["{{ messages[0].role }}"], [{"role": "<|x|>"}])[0]["ranges"] == [[0, 5]]


def test_the_generation_tag_only_opens_a_scope(ours):
    assert ours(["{% generation %}{% set x = 1 %}{{ x }}{% endgeneration %}{{ x }}."])[0]["text"] == "1."


@pytest.mark.parametrize(
    ("config", "messages", "status", "message"),
    [
        ("{}", MESSAGES, UNSUPPORTED, "no chat template"),
        ('{"chat_template": "{% if %}"}', MESSAGES, FORMAT, "tokenizer_config.json: chat template: line 1"),
        ('{"chat_template": [1]}', MESSAGES, FORMAT, "tokenizer_config.json: chat_template must be"),
        ('{"chat_template"', MESSAGES, FORMAT, "tokenizer_config.json: invalid JSON"),
        ('{"chat_template": "x"}', [], ARGUMENT, "at least one message"),
        ('{"chat_template": "x"}', ["Hi"], ARGUMENT, "messages[0]"),
    ],
)
def test_no_format_is_guessed(probe, tmp_path, config, messages, status, message):
    (tmp_path / "tokenizer_config.json").write_text(config)
    (got,) = render(probe, tmp_path, [request(tmp_path, messages)])
    assert got["status"] == status and message in got["error"], got
