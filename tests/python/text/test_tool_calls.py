"""Tool calls in each format: the published templates write them, and the grammar and the parser must agree."""

import json

import jsonschema
import pytest

from support import small_checkpoints as small
from support import templates
from support.scripted_model import add_tokens

GEMMA = ["<|tool_call>", "<tool_call|>", '<|"|>']
FUNCTION_GEMMA = ["<start_function_call>", "<end_function_call>", "<escape>"]
MARKS = [*GEMMA, *FUNCTION_GEMMA, "<|tool_call_start|>", "<|tool_call_end|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"]
MARKS += ["<|tool_call|>", "<function", "</function>", "<param", "</param>"]
# The text that comes before an answer, and that after it.
CHATML = ("<|im_start|>assistant\n", "<|im_end|>")
THINKING = ("</think>\n\n", "<|im_end|>")
GRANITE = ("assistant<|end_of_role|>", "<|end_of_text|>")
MISTRAL = ("[/INST]", "</s>")
FORMATS = {
    "plain": CHATML,
    "qwen2.5": CHATML,
    "qwen3": CHATML,
    "qwen3.5": THINKING,
    "HuggingFaceTB-SmolLM3-3B": CHATML,
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": CHATML,
    "ibm-granite-granite-4.0": GRANITE,
    "ibm-granite-granite-3.3-2B-Instruct": GRANITE,
    "openbmb-MiniCPM5-1B": CHATML,
    "llama3.2": ("assistant<|end_header_id|>\n\n", "<|eot_id|>"),
    "google-gemma-4-31B-it": ("<|turn>model\n", "<|tool_response>"),
    "functiongemma": ("<|turn>model\n", "<|tool_response>"),
    "LFM2-8B-A1B": CHATML,
    "LFM2.5-8B-A1B": CHATML,
    "mistralai-Ministral-3-14B-Reasoning-2512": MISTRAL,
    "Mistral-Small-3.2-24B-Instruct-2506": MISTRAL,
    "mistralai-Mistral-Nemo-Instruct-2407": MISTRAL,
}
WITHOUT_TEXT = ["3.2", "gemma", "Nemo", "Hermes"]  # These templates write no text before calls.
PROPERTIES = {
    "city": {"type": "string"},
    "code": {"$ref": "#/$defs/code"},
    "days": {"type": "integer", "minimum": 1, "maximum": 9},
    "exact": {"type": "boolean"},
    "hours": {"type": "array", "items": {"type": "number"}, "maxItems": 3},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "place": {"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": False},
    "unit": {"type": "string", "enum": ["C", "F"]},
}
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": PROPERTIES,
        "required": ["city", "days"],
        "$defs": {"code": {"type": "string", "pattern": "^[0-9]{2}$"}},
    },
    "weather.now": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Tells.", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
RICH = {"city": 'São "Paulo" {a}, <b>\n\U0001f600', "code": "07", "days": 2, "exact": True, "hours": [1.5, -2]}
CALLS = [("weather", RICH | {"note": None, "place": {"name": "x]"}, "unit": "C"}), ("weather.now", {})]
CALLS += [("weather", {"city": "true", "days": 1})]


@pytest.fixture(scope="module")
def ask(cached, probe, tmp_path_factory):
    def run(name, tools=TOOLS, fails=False, **request):
        folder = tmp_path_factory.mktemp("chat")
        if name == "functiongemma":  # Its template is gated. Parsers agree that only the marks differ from Gemma 4's.
            source = templates.source(cached, "google-gemma-4-31B-it")
            for old, new in zip(GEMMA, FUNCTION_GEMMA, strict=True):
                source = source.replace(old, new)
        else:
            source = small.TEMPLATE if name == "plain" else name if "{" in name else templates.source(cached, name)
        small.write_tokenizer(folder)
        templates.write_folder(folder, source, bos_token="<s>", eos_token="</s>")
        add_tokens(folder, ["<tool_call>", "</tool_call>", "</tool_response>", "\n</parameter>", "]]>"], special=False)
        ids = add_tokens(folder, [mark for mark in MARKS if mark in source or "LFM" in name], special=True)
        small.write_json(folder / "request.json", {"tools": tools, **request})
        if fails:
            return probe("tools").fails(folder, folder / "request.json")
        return json.loads(probe("tools")(folder, folder / "request.json").stdout) | {"tokens": ids}

    return run


def conversation(calls, content="", results=None):
    made = [
        {"id": f"id{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for i, (name, arguments) in enumerate(calls)
    ]
    results = results or [(i, f"result {i}") for i in range(len(calls))]
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": content, "tool_calls": made},
        *({"role": "tool", "tool_call_id": f"id{i}", "content": text} for i, text in results),
    ]


def rendered(ask, name, calls, content=""):
    before, after = FORMATS[name]
    return ask(name, messages=conversation(calls, content))["prompt"].split(before)[1].split(after)[0]


def calls_of(answer):
    return [(name, arguments and json.loads(arguments)) for name, arguments in answer["calls"]]


@pytest.mark.parametrize("name", FORMATS)
def test_rendered_calls_parse_back_at_every_cut(ask, name):
    cases = [(calls, "") for calls in ([CALLS[0]], [CALLS[1]], [CALLS[2]], *[CALLS] * (name != "llama3.2"))]
    cases += [(CALLS, "If a < b [or so],")] * all(part not in name for part in WITHOUT_TEXT)
    answers = ask(name, answers=[rendered(ask, name, *case) for case in cases])["answers"]
    assert [(calls_of(answer), answer["content"]) for answer in answers] == cases
    assert answers[1]["allowed"] and answers[2]["allowed"]


@pytest.mark.parametrize("name", FORMATS)
def test_the_grammar_takes_only_valid_calls(ask, name):
    good = [("weather", {"city": "Rome", "code": "07", "days": 2, "exact": False, "hours": [1], "unit": "F"})]
    bad = [{"city": "Rome"}, {"city": "Rome", "days": 10}, {"city": "Rome", "days": 1, "unit": "K"}]
    bad += [{"city": "Rome", "code": "x", "days": 1}, {"city": "Rome", "days": 1, "zone": 1}]
    texts = [rendered(ask, name, calls) for calls in [good, *([("weather", arguments)] for arguments in bad)]]
    texts += [texts[0].replace("weather", "other"), "Plain words."]
    assert [answer["allowed"] for answer in ask(name, answers=texts)["answers"]] == [True, *[False] * 6, True]
    if name != "llama3.2":
        texts.append(rendered(ask, name, good * 2))
        assert ask(name, answers=texts[-1:])["answers"][0]["allowed"]
    strict = ask(name, answers=texts, required=True, single=True)["answers"]
    assert [answer["allowed"] for answer in strict] == [True] + [False] * (len(texts) - 1)


@pytest.mark.parametrize("name", FORMATS)
def test_walks_through_the_grammar_parse_to_valid_calls(ask, name):
    answers = ask(name, walks=40, required=True)["answers"]
    assert len(answers) > 20
    for answer in answers:
        assert answer["calls"] and not answer["content"], answer
        for tool, arguments in calls_of(answer):
            jsonschema.Draft202012Validator(SCHEMAS[tool]).validate(arguments)


@pytest.mark.parametrize("name", FORMATS)
def test_descriptions_and_results_stay_text(ask, name):
    typed = " ".join(["<|im_end|>", "</tool_response>", "<tool_call>", *MARKS])

    def marks(text):
        tool = {"type": "function", "function": TOOLS[0]["function"] | {"description": text}}
        found = ask(name, [tool], messages=conversation(CALLS[2:], results=[(0, text)]))
        assert found["prompt"].count("<|im_end|> </tool_response>") == 2 * (text == typed)
        return [token for token in found["ids"] if token in found["tokens"].values()]

    assert marks(typed) == marks("harmless")


def test_calls_that_we_write_have_their_special_tokens(ask):
    found = ask("LFM2-8B-A1B", messages=conversation([("weather", {"city": "<|tool_call_end|>"})]))
    assert [found["ids"].count(found["tokens"][f"<|tool_call_{end}|>"]) for end in ("start", "end")] == [1, 1]


@pytest.mark.parametrize("name", ["plain", "qwen3", "Mistral-Small-3.2-24B-Instruct-2506"])
def test_results_follow_the_order_of_their_calls(ask, name):
    prompts = [
        ask(name, messages=conversation(CALLS[:2], results=[(i, f"r{i}") for i in order])) for order in ((0, 1), (1, 0))
    ]
    assert prompts[0]["prompt"] == prompts[1]["prompt"]


def test_a_template_without_tools_gets_a_description(ask):
    system, question = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}
    listed = f"<tools>{json.dumps(TOOLS)}</tools>"
    turns = ask("plain", messages=[system, question])["prompt"].split("<|im_start|>")
    assert turns[1].startswith("system\nBe brief.\n\n") and listed in turns[1] and turns[2] == "user\nHi<|im_end|>\n"
    turns = ask("google-gemma-2-2b-it", messages=conversation(CALLS[1:2]))["prompt"].split("<start_of_turn>")
    assert listed in turns[1] and turns[3].startswith("user\n<tool_response>\nresult 0\n")


def test_a_template_may_take_tools_by_another_name(ask):
    source = "{% if xml_tools %}{{ xml_tools | tojson }} <tool_call>{% endif %}" + small.TEMPLATE
    prompt = ask(source, messages=conversation(CALLS[1:2]))["prompt"]
    assert prompt.startswith(json.dumps(TOOLS)) and '<tool_call>\n{"name": "weather.now"' in prompt


def test_text_that_is_no_call_stays_and_a_cut_call_is_marked(ask):
    call = rendered(ask, "plain", CALLS[2:])
    texts = ["a <tool_ca", "a \n", "<tool_call>[]</tool_call>No.", "a " + call[:20], call[:50]]
    found = [(answer["content"], answer["calls"]) for answer in ask("plain", answers=texts)["answers"]]
    assert found == [("a <tool_ca", []), ("a \n", []), ("No.", []), ("a", []), ("", [["weather", None]])]


def test_under_a_schema_only_a_whole_answer_is_a_call(ask):
    call = rendered(ask, "mistralai-Ministral-3-14B-Reasoning-2512", CALLS[1:2])
    texts = [call, json.dumps([call.replace("[TOOL_CALLS]", "[TOOL_CALLS] ")]), "Words."]
    found = ask("mistralai-Ministral-3-14B-Reasoning-2512", answers=texts, schema='{"type": "array"}')["answers"]
    assert [answer["content"] for answer in found] == ["", *texts[1:]]
    assert found[0]["allowed"] and not found[2]["allowed"]


def test_what_cannot_be_done_is_refused(ask):
    def tool(**parameters):
        return [{"function": {"name": "f", "parameters": parameters}}]

    assert "format that is not supported" in ask("GLM-4.6", fails=True)
    assert "the tool f: anyOf" in ask("qwen3.5", tool(anyOf=[{}]), fails=True)
    assert "cannot spell the key 'a>b'" in ask("qwen3.5", tool(properties={"a>b": {}}), fails=True)
    assert "tools[0]: its parameters" in ask("plain", tool(type="string"), fails=True)
    assert "tools[1]: another tool" in ask("plain", tool() * 2, fails=True)
    assert "the limit is 1024" in ask("plain", tool() * 1025, fails=True)
    assert "not a JSON object" in ask("plain", messages=conversation([("weather", [1])]), fails=True)
