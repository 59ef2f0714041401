"""First programs for OpenAI's, Anthropic's and LangChain's clients, against a model that follows a script."""

import json

import anthropic
import jsonschema
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from support import scripted_model
from support import small_checkpoints as small
from support.scripted_model import ANSWER, REASONING, REPORT, THOUGHTS
from support.serving import CHAT, MESSAGES, RESPOND, Server, user

KEY = "a-test-key"
AUTHORIZED = {"X-Api-Key": KEY}
ASK = user("How is the weather?")
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city."}
CHAT_TOOLS = [{"type": "function", "function": {**WEATHER, "parameters": SCHEMA}}]
RESPONSE_TOOLS = [{"type": "function", **WEATHER, "parameters": SCHEMA}]
MESSAGE_TOOLS = [{**WEATHER, "input_schema": SCHEMA}]
CITIES = [{"city": "Rome"}, {"city": "Oslo"}]


class Report(BaseModel):
    city: str
    degrees: int


@pytest.fixture(scope="module")
def server(pippin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models = scripted_model.checkpoint(folder / "m"), small.language_model(folder / "random")
    with pytest.MonkeyPatch.context() as patch, Server(pippin, *models, "--api-key", KEY) as running:
        patch.setenv("no_proxy", "*")
        patch.setenv("LANGSMITH_TRACING", "false")
        yield running


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as opened:
        yield opened


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0) as opened:
        yield opened


def chat(client, messages=ASK, **fields):
    return client.chat.completions.create(model="m", messages=messages, **fields)


def cities(message):
    return [json.loads(call.function.arguments) for call in message.tool_calls or []]


def test_a_chat_calls_gets_results_and_answers(client):
    (choice,) = chat(client, tools=CHAT_TOOLS).choices
    assert (choice.finish_reason, choice.message.content, cities(choice.message)) == ("tool_calls", None, CITIES)
    assert len({call.id for call in choice.message.tool_calls}) == 2
    results = [{"role": "tool", "tool_call_id": call.id, "content": "sun"} for call in choice.message.tool_calls]
    for fields in [{"tools": CHAT_TOOLS}, {}]:
        (last,) = chat(client, [*ASK, choice.message, *results], **fields).choices
        assert (last.finish_reason, last.message.content, last.message.tool_calls) == ("stop", ANSWER, None)


def test_calls_are_streamed_in_pieces(client):
    with client.chat.completions.stream(model="m", messages=ASK, tools=CHAT_TOOLS, n=2) as stream:
        choices = stream.get_final_completion().choices
    assert [(choice.finish_reason, cities(choice.message)) for choice in choices] == [("tool_calls", CITIES)] * 2
    assert {call.function.name for choice in choices for call in choice.message.tool_calls} == {"get_weather"}


def test_every_tool_choice(client):
    def called(messages, **fields):
        return cities(chat(client, messages, tools=CHAT_TOOLS, **fields).choices[0].message)

    named = {"type": "function", "function": {"name": "get_weather"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}
    assert called(ASK, tool_choice="none") == called(user("Hi"), tool_choice="auto") == []
    assert called(user("Hi"), tool_choice="required") == called(user("Hi"), tool_choice=allowed) == CITIES
    assert called(user("Hi"), tool_choice=named) == called(ASK, parallel_tool_calls=False) == CITIES[:1]
    other = {"type": "function", "function": {"name": "now"}}
    message = chat(client, tools=[*CHAT_TOOLS, other], tool_choice=other).choices[0].message
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == [("now", {})]


def test_a_call_that_is_cut_off_says_so(client, claude):
    (choice,) = chat(client, tools=CHAT_TOOLS, max_tokens=4).choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments) == ("length", '{"city": "Ro')
    response = client.responses.create(model="m", input=ASK, tools=RESPONSE_TOOLS, max_output_tokens=4)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    message = claude.messages.create(model="m", messages=ASK, tools=MESSAGE_TOOLS, max_tokens=4)
    assert (message.stop_reason, message.content[0].input) == ("max_tokens", {})


def test_answers_fit_a_schema_on_every_route(client, claude):
    expected = Report(**REPORT)
    parsed = client.chat.completions.parse(model="m", messages=ASK, response_format=Report)
    assert parsed.choices[0].message.parsed == expected
    assert json.loads(chat(client, response_format={"type": "json_object"}).choices[0].message.content) == REPORT
    assert client.responses.parse(model="m", input="Hi", text_format=Report).output_parsed == expected
    assert claude.messages.parse(model="m", messages=ASK, max_tokens=99, output_format=Report).parsed_output == expected
    both = {"tools": CHAT_TOOLS, "response_format": {"type": "json_object"}}
    assert cities(chat(client, **both).choices[0].message) == CITIES
    assert json.loads(chat(client, user("Hi"), **both).choices[0].message.content) == REPORT


def test_a_random_model_is_held_to_its_tools(client):
    schema = {"type": "object", "properties": {"n": {"enum": [1, "b"]}, "on": {"type": "boolean"}}, "required": ["n"]}
    tools = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in ("f", "g")]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "temperature": 20, "seed": 1}
    choices = client.chat.completions.create(model="random", messages=ASK, n=20, **fields).choices
    assert {choice.message.tool_calls[0].function.name for choice in choices} == {"f", "g"}
    for choice in choices:
        jsonschema.validate(*cities(choice.message), schema)


def test_responses_call_get_results_and_answer(client):
    fields = {"model": "m", "instructions": "Be brief.", "tools": RESPONSE_TOOLS}
    first = client.responses.create(input=ASK, **fields)
    assert [json.loads(item.arguments) for item in first.output] == CITIES and first.tools[0].name == "get_weather"
    results = [{"type": "function_call_output", "call_id": item.call_id, "output": "sun"} for item in first.output]
    last = client.responses.create(input=[*ASK, *first.output, *results], **fields)
    assert (last.output_text, last.status, last.usage.output_tokens) == (ANSWER, "completed", 3)


@pytest.mark.parametrize("fields", [{}, {"tools": RESPONSE_TOOLS, "tool_choice": "required"}], ids=["text", "calls"])
def test_a_streamed_response_has_whole_events(client, fields):
    with client.responses.create(model="m", input=ASK, reasoning={"effort": "high"}, stream=True, **fields) as stream:
        events = list(stream)
    for event in events:
        type(event).model_validate(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    output = events[-1].response.output
    assert [event.item for event in events if event.type == "response.output_item.done"] == output
    texts = ["".join(e.delta for e in events if e.type.endswith(".delta") and e.item_id == item.id) for item in output]
    assert texts == [REASONING, *(map(json.dumps, CITIES) if fields else [ANSWER])]
    assert events[-1].response.usage.output_tokens_details.reasoning_tokens == len(THOUGHTS) + 1
    with client.responses.stream(model="m", input=ASK, **fields) as stream:
        assert stream.get_final_response().output_text == ("" if fields else ANSWER)


@pytest.mark.parametrize("streamed", [False, True])
def test_anthropics_client_calls_gets_results_and_answers(claude, streamed):
    def create(messages, **fields):
        fields |= {"model": "m", "max_tokens": 99, "system": "Be brief.", "messages": messages}
        if not streamed:
            return claude.messages.create(**fields)
        with claude.messages.stream(**fields) as stream:
            return stream.get_final_message()

    first = create(ASK, tools=MESSAGE_TOOLS)
    assert (first.stop_reason, [block.input for block in first.content]) == ("tool_use", CITIES)
    results = [{"type": "tool_result", "tool_use_id": block.id, "content": "sun"} for block in first.content]
    last = create([*ASK, {"role": "assistant", "content": first.content}, *user(results)], tools=MESSAGE_TOOLS)
    assert (last.stop_reason, [block.text for block in last.content]) == ("end_turn", [ANSWER])
    one = create(user("Hi"), tools=MESSAGE_TOOLS, tool_choice={"type": "any", "disable_parallel_tool_use": True})
    assert [block.input for block in one.content] == CITIES[:1]
    cut = create(ASK, stop_sequences=["never", "sunny"])
    assert (cut.content[0].text, cut.stop_reason, cut.stop_sequence) == ("It is **", "stop_sequence", "sunny")
    thought, said = create(ASK, thinking={"type": "enabled", "budget_tokens": 2}).content
    assert (thought.thinking, said.text) == ("".join(THOUGHTS[:2]), ANSWER)
    budget = {"thinking": {"type": "enabled", "budget_tokens": 1}, "tool_choice": {"type": "any"}}
    thought, *calls = create(ASK, tools=MESSAGE_TOOLS, **budget).content
    assert (thought.thinking, [call.input for call in calls]) == (THOUGHTS[0], CITIES)
    assert create([*ASK, {"role": "assistant", "content": "It is "}]).content[0].text == ANSWER.removeprefix("It is ")


def test_the_routes_make_one_prompt(server, claude):
    """The whole of it is found in the cache."""
    call = {"id": "a", "function": {"name": "get_weather", "arguments": json.dumps(CITIES[0])}}
    turns = [{"role": "assistant", "content": "So.", "tool_calls": [call]}]
    turns += [{"role": "tool", "tool_call_id": "a", "content": "sun"}]
    body = {"messages": [{"role": "system", "content": "One"}, *ASK, *turns], "tools": CHAT_TOOLS}
    count = server.json(CHAT, body, headers=AUTHORIZED)["usage"]["prompt_tokens"]

    turns = [{"role": "assistant", "content": [{"type": "output_text", "text": "So."}]}]
    turns += [{"type": "function_call", "call_id": "a", **call["function"]}]
    turns += [{"type": "function_call_output", "call_id": "a", "output": "sun"}]
    body = {"instructions": "One", "input": [*ASK, *turns], "tools": RESPONSE_TOOLS}
    usage = server.json(RESPOND, body, headers=AUTHORIZED)["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (count, count - 1)

    use = {"type": "tool_use", "id": "a", "name": "get_weather", "input": CITIES[0]}
    turns = [{"role": "assistant", "content": [{"type": "text", "text": "So."}, use]}]
    turns += user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "sun"}]}])
    body = {"model": "m", "system": "One", "messages": [*ASK, *turns], "tools": MESSAGE_TOOLS}
    usage = claude.messages.create(max_tokens=9, **body).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, count - 1)
    assert claude.messages.count_tokens(**body).input_tokens == count
    assert claude.messages.count_tokens(model="m", messages=user("\x01" * 5000)).input_tokens > 5000


@pytest.mark.parametrize("responses", [False, True])
def test_langchain_binds_tools_and_structures_output(server, responses):
    @tool
    def get_weather(city: str) -> str:
        """The weather in a city."""
        return f"Sun over {city}"

    model = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=KEY, max_retries=0, use_responses_api=responses)
    bound, messages = model.bind_tools([get_weather]), [HumanMessage(ASK[0]["content"])]
    first = bound.invoke(messages)
    assert [call["args"] for call in first.tool_calls] == CITIES
    head, *rest = bound.stream(messages)
    assert [call["args"] for call in sum(rest, head).tool_calls] == CITIES
    assert bound.invoke([*messages, first, *map(get_weather.invoke, first.tool_calls)]).text == ANSWER
    assert model.with_structured_output(Report).invoke("Hi") == Report(**REPORT)


def test_reasoning_effort_is_honoured_or_refused(client):
    thought, plain = (chat(client, reasoning_effort=effort).choices[0].message for effort in ("low", "none"))
    assert (thought.reasoning_content, thought.content) == (REASONING, ANSWER)
    assert (plain.content, hasattr(plain, "reasoning_content")) == (ANSWER, False)
    client.chat.completions.create(model="random", messages=ASK, max_tokens=1, reasoning_effort="none")
    with pytest.raises(openai.BadRequestError, match="random does not reason"):
        client.chat.completions.create(model="random", messages=ASK, reasoning_effort="low")


def test_a_message_is_continued(client):
    begun = [*ASK, {"role": "assistant", "content": "It is "}]
    reply = chat(client, begun, extra_body={"continue_final_message": True, "add_generation_prompt": False})
    assert reply.choices[0].message.content == ANSWER.removeprefix("It is ")


IMAGE = {"type": "image", "source": {}}
UNENFORCED = {"type": "object", "properties": {"a": {"$ref": "other.json"}}}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}),
        (CHAT, {"tools": [{"function": {"name": "a b"}}]}),
        (CHAT, {"tools": [{"function": {"name": "f", "parameters": UNENFORCED}}]}),
        (CHAT, {"tool_choice": "required"}),
        (CHAT, {"tool_choice": "sometimes"}),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": UNENFORCED}}}),
        (CHAT, {"response_format": {"type": "json_schema"}}),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}),
        (RESPOND, {"previous_response_id": "a"}),
        (RESPOND, {"tools": [{"type": "web_search"}]}),
        (RESPOND, {"input": [{"type": "item_reference", "id": "a"}]}),
        (RESPOND, {"input": []}),
        (RESPOND, {"text": {"verbosity": "low"}}),
        (RESPOND, {"reasoning": {"mode": "pro"}}),
        (RESPOND, {"truncation": "auto"}),
        (MESSAGES, {"messages": user([IMAGE])}),
        (MESSAGES, {"messages": user([{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}])}),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}),
        (MESSAGES, {"tools": [{**MESSAGE_TOOLS[0], "defer_loading": True}]}),
        (MESSAGES, {"container": "a"}),
    ],
    ids=str,
)
def test_what_is_not_honoured_is_refused_by_name_on_each_route(server, path, fields):
    body = {"input" if path == RESPOND else "messages": ASK, "stream": True, **fields}
    error = server.json(path, body, status=400, headers=AUTHORIZED)["error"]
    assert error["param"].split(".")[0] == next(iter(fields)) and error["type"] == "invalid_request_error"


def test_the_new_routes_are_guarded(server, claude):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        claude.with_options(api_key=KEY + "x").messages.count_tokens(model="m", messages=ASK)
    assert caught.value.body["type"] == "error" and caught.value.body["error"]["type"] == "authentication_error"
    for path in [RESPOND, MESSAGES, f"{MESSAGES}/count_tokens"]:
        server.json(path, {}, status=401)
        server.json(path, {}, status=403, headers={**AUTHORIZED, "Origin": "http://site.example"})


def test_requests_and_replies_fit_the_description(server):
    description = server.json("/openapi.json")
    for path, body in [
        (CHAT, {"messages": ASK, "tools": CHAT_TOOLS, "n": 2}),
        (RESPOND, {"input": ASK, "tools": RESPONSE_TOOLS, "reasoning": {"effort": "low"}}),
        (MESSAGES, {"messages": ASK, "tools": MESSAGE_TOOLS, "tool_choice": {"type": "any"}}),
        (f"{MESSAGES}/count_tokens", {"messages": ASK}),
        ("/v1/completions", {"prompt": ["a", "b"], "echo": True, "logprobs": 1}),
    ]:
        route, reply = description["paths"][path]["post"], server.json(path, body, headers=AUTHORIZED)
        for value, part in [(body, route["requestBody"]), (reply, route["responses"]["200"])]:
            schema = part["content"]["application/json"]["schema"] | {"components": description["components"]}
            jsonschema.Draft202012Validator(schema).validate(value)
