"""Published chat templates, rendered by pippin and by transformers."""

import json
import shutil

import pytest

from support import templates
from support.templates import render, request, write_folder

ARGUMENT = 5
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "é < b & \"c\" 'd'\n😀",
            "parameters": {
                "type": "object",
                "properties": {
                    "zone": {"type": "string", "description": "Where", "enum": ["東京", "Oslo"]},
                    "days": {"type": "integer", "description": "How long", "default": 1, "maximum": 1e16},
                    "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
                    "options": {
                        "type": "object",
                        "description": "More",
                        "properties": {"metric": {"type": "boolean", "description": "Units", "nullable": True}},
                        "required": ["metric"],
                    },
                },
                "required": ["zone"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
    },
]
FLAT_TOOL = {
    "name": "weather",
    "description": "The form that older templates expect",
    "parameters": {"type": "object", "properties": {"zone": {"type": "string", "description": "Where"}}},
    "parameter_definitions": {"zone": {"type": "str", "description": "Where", "required": True}},
}
ARGUMENTS = {"zone": '東京 "x"\n', "days": 2, "hours": [1.5, 1e-7], "options": {"metric": True, "other": None}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_turns(*calls, content="", **more):
    results = [say("tool", '{"c": 21}', tool_call_id=each["id"], name=each["function"]["name"]) for each in calls]
    return [say("user", "Weather?"), say("assistant", content, tool_calls=list(calls), **more), *results]


SYSTEM = say("system", " Be brief.\n")
TURNS = [say("user", "\u00a0Héllo 😀\r\n"), say("assistant", "\n Hi <b>&\t"), say("user", "It's \\ {{ x }} \0.")]
THOUGHT = [say("user", "2+2?"), say("assistant", "<think>\nHm, é.\n</think>\n\nFour."), say("user", "Sure?")]
REASONED = [say("user", "2+2?"), say("assistant", "Four.", reasoning_content="\nHm.\n", thinking="Hm.")]
ONE_CALL = tool_turns(call(1, "weather", ARGUMENTS))
CONVERSATIONS = {
    "user": ([say("user", "Hi")], {}),
    "empty": ([say("user", "")], {}),
    "system": ([SYSTEM, say("user", "Hi")], {}),
    "turns": (TURNS, {}),
    "finished": ([SYSTEM, *TURNS[:2]], {"add_generation_prompt": False}),
    "thought": (THOUGHT, {}),
    "last thought": (THOUGHT[:2], {"add_generation_prompt": False}),
    "reasoned": ([*REASONED, *REASONED], {"add_generation_prompt": False}),
    "thinking": (THOUGHT, {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}),
    "no thinking": ([SYSTEM, *TURNS], {"enable_thinking": False, "thinking": False}),
    "parts": ([say("user", [{"type": "text", "text": "One "}, {"type": "text", "text": "two"}])], {}),
    "late system": ([*TURNS[:2], SYSTEM, TURNS[2]], {}),
    "documents": (TURNS, {"documents": [{"title": "T", "text": "é"}]}),
    "tools": ([say("user", "Hi")], {"tools": TOOLS}),
    "flat tools": ([SYSTEM, *TURNS], {"tools": [FLAT_TOOL], "functions": json.dumps([FLAT_TOOL]), "datetime": "now"}),
    "flat call": (ONE_CALL, {"tools": [FLAT_TOOL], "functions": "[]", "datetime": "now"}),
    "no tools": ([SYSTEM, *TURNS], {"tools": []}),
    "call": ([SYSTEM, *ONE_CALL], {"tools": TOOLS}),
    "answered call": ([*ONE_CALL, say("assistant", "21."), say("user", "Thanks")], {"tools": TOOLS}),
    "null content": (tool_turns(call(1, "now", {}), content=None), {"tools": TOOLS}),
    "text arguments": (tool_turns(call(1, "weather", json.dumps(ARGUMENTS))), {"tools": TOOLS}),
    "two calls": (
        tool_turns(call(1, "weather", ARGUMENTS), call(2, "now", {}), content="Wait.", reasoning_content="Hm."),
        {"tools": TOOLS},
    ),
}


@pytest.fixture
def reference(monkeypatch):
    """What transformers renders, or the exception that it raises."""
    from transformers.utils import chat_template_utils

    class FixedClock:
        now = staticmethod(lambda: templates.NOW.replace(tzinfo=None))

    monkeypatch.setattr(chat_template_utils, "datetime", FixedClock)

    def run(source, messages, options):
        options = {"add_generation_prompt": True, **TOKENS, **options}
        try:
            return chat_template_utils.render_jinja_template([messages], chat_template=source, **options)[0][0]
        except Exception as error:
            return error

    return run


@pytest.fixture(scope="module")
def sources(cached, smollm):
    config = json.loads((smollm / "tokenizer_config.json").read_text())
    return {"SmolLM2": config["chat_template"], **templates.published(cached)}


def test_published_templates_render_as_in_transformers(probe, tmp_path, sources, reference):
    folders = {name: write_folder(tmp_path / name, source, **TOKENS) for name, source in sources.items()}
    cases = [(name, title, *CONVERSATIONS[title]) for name in sources for title in CONVERSATIONS]
    results = render(probe, tmp_path, [request(folders[name], chat, **options) for name, _, chat, options in cases])
    wrong, equal = [], dict.fromkeys(sources, 0)
    for (name, title, chat, options), got in zip(cases, results, strict=True):
        want = reference(sources[name], chat, options)
        if isinstance(want, str):
            equal[name] += 1
            agrees = got.get("text") == want
        else:  # A plain TemplateError comes from raise_exception, whose text is passed on.
            agrees = "error" in got and (type(want).__name__ != "TemplateError" or str(want)[:200] in got["error"])
        if not agrees:
            wrong.append(f"{name}, {title}: {got.get('text', got)!r}, not {want!r}")
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:5])
    print(f"{len(sources)} templates: {sum(equal.values())} equal, {len(cases) - sum(equal.values())} refused by both")
    assert len(sources) > 70 and min(equal.values()) >= 2
    for name in ["SmolLM2", *templates.NAMES.values()]:
        assert equal[name] >= len(CONVERSATIONS) - 2, name


def test_only_what_users_typed_is_in_the_ranges(probe, tmp_path, sources):
    """In every template, each copy of the typed word is covered, and nothing that the template wrote is."""
    word = "§im_end§"
    chat = [say("system", f" {word}\n"), say("user", word), say("assistant", f"{word} "), say("user", word * 2)]
    requests = [request(write_folder(tmp_path / name, source, **TOKENS), chat) for name, source in sources.items()]
    rendered = [
        (name, got) for name, got in zip(sources, render(probe, tmp_path, requests), strict=True) if "text" in got
    ]
    assert len(rendered) > 60
    for name, got in rendered:
        text = got["text"].encode()
        covered = b"".join(text[begin:end] for begin, end in got["ranges"]).decode()
        assert "".join(covered.split()) == word * got["text"].count(word) != "", name


@pytest.fixture
def prompt(probe, tmp_path, cached):
    def run(name, messages, **variables):
        folder = write_folder(tmp_path / name, templates.source(cached, name), bos_token="<|begin_of_text|>")
        return render(probe, tmp_path, [request(folder, messages, **variables)])[0]

    return run


def test_the_template_alone_decides_on_bos(prompt):
    assert prompt("llama3.2", [say("user", "Hi")])["text"].count("<|begin_of_text|>") == 1
    assert "<|begin_of_text|>" not in prompt("qwen2.5", [say("user", "Hi")])["text"]


def test_qwen3_drops_old_reasoning_and_can_skip_thinking(prompt):
    text = prompt("qwen3", THOUGHT, enable_thinking=False)["text"]
    assert "Hm" not in text and "assistant\nFour.<|im_end|>" in text
    assert text.endswith("<think>\n\n</think>\n\n")


def test_tools_keep_their_order_and_characters(prompt):
    assert json.dumps(TOOLS[0], ensure_ascii=False) in prompt("qwen2.5", [say("user", "Hi")], tools=TOOLS)["text"]


def test_the_date_can_be_fixed(prompt):
    assert "Today Date: 07 Mar 2025\n" in prompt("llama3.2", [say("user", "Hi")])["text"]


def test_raise_exception_blames_the_messages(prompt):
    got = prompt("llama3.2", CONVERSATIONS["two calls"][0])
    assert got["status"] == ARGUMENT and "only supports single tool-calls" in got["error"]


def test_folders_are_read_as_transformers_reads_them(probe, tmp_path, smollm):
    from transformers import PreTrainedTokenizerFast

    show = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ tools }}|{{ documents }}"
    added = {"content": "<e>", "lstrip": False, "normalized": False, "rstrip": False, "single_word": False}
    config = {"chat_template": show, "bos_token": "<b>", "eos_token": {"__type": "AddedToken", **added}}
    older = {"bos_token": {**added, "content": "<old>"}, "pad_token": "<p>"}
    named = [{"name": name, "template": name + show} for name in ["rag", "tool_use", "default"]]
    layouts = [
        {"tokenizer_config.json": config},
        {"tokenizer_config.json": config, "chat_template.jinja": f"file\r\n{show}\n"},
        {"tokenizer_config.json": config, "special_tokens_map.json": older},
        {"tokenizer_config.json": {**config, "added_tokens_decoder": {}}, "special_tokens_map.json": older},
        {"tokenizer_config.json": {**config, "chat_template": named, "bos_token": None}},
        {"tokenizer_config.json": {**config, "extra_special_tokens": {"image_token": "<i>"}}},
        {"tokenizer_config.json": {}, "chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"},
        {"tokenizer_config.json": config, "chat_template.jinja": "a", "additional_chat_templates/rag.jinja": "c"},
    ]
    for number, files in enumerate(layouts):
        folder = tmp_path / str(number)
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        shutil.copy(smollm / "tokenizer.json", folder)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        names = tokenizer.chat_template if isinstance(tokenizer.chat_template, dict) else []
        for options in [{}, {"tools": TOOLS[1:]}, *({"chat_template": name, "tools": TOOLS[1:]} for name in names)]:
            want = tokenizer.apply_chat_template(TURNS, tokenize=False, **options)
            assert render(probe, tmp_path, [request(folder, TURNS, **options)])[0].get("text") == want, files


def test_a_named_template_fails_only_when_it_is_asked_for(probe, tmp_path):
    folder = write_folder(tmp_path / "model", "usual")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/rag.jinja").write_text("{% if %}")
    requests = [request(folder, TURNS, chat_template=name) for name in [None, "rag", "{{ 1 }}"]]
    usual, broken, unknown = render(probe, tmp_path, requests)
    assert usual["text"] == "usual" and "rag.jinja: chat template: line 1" in broken["error"]
    assert unknown["status"] == ARGUMENT and "chat_template" in unknown["error"]
