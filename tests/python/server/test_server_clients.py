"""OpenAI's and TypeSafe's own clients get the answers that the command gives."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import typesafe_sdk
from tokenizers import Tokenizer

from support import decision_models, models
from support.serving import CHAT, COMPLETE, END_THINK, QUESTIONS, Server, chat_model, events, user

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's word on /v1/completions.

KEY = "a-test-key"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
PROMPT = "What does the licence permit? \U0001f600"
STATE = "I was charged twice."


@pytest.fixture(scope="module")
def folders(cached, tmp_path_factory):
    return {
        "chat": chat_model(models.checkpoint(cached, "llama"), tmp_path_factory.mktemp("models") / "chat"),
        "org/int4": models.package(cached, "llama-int4"),
        "kai": decision_models.checkpoint(cached),
    }


@pytest.fixture(scope="module")
def server(pippin, folders):
    names = [word for name in folders for word in ("--name", name)]
    with pytest.MonkeyPatch.context() as patch, Server(pippin, *folders.values(), *names, "--api-key", KEY) as running:
        patch.setenv("no_proxy", "*")
        yield running


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as opened:
        yield opened


@pytest.fixture(scope="module")
def typesafe(server):
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=120) as opened:
        yield opened


def chat(client, **fields):
    return client.chat.completions.create(**{"model": "chat", "messages": user(PROMPT), "max_tokens": 24, **fields})


def text_of(reply):
    return reply.choices[0].message.content


@pytest.mark.parametrize("model", ["chat", "org/int4"])
@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, []),
        ({"temperature": 0.9, "top_p": 0.8, "seed": 7}, ["--temperature", 0.9, "--top-p", 0.8, "--seed", 7]),
        ({"temperature": 2, "seed": 1, "extra_body": {"top_k": 3}}, ["--temperature", 2, "--seed", 1, "--top-k", 3]),
    ],
)
def test_chat_and_completions_give_the_commands_answer(pippin, folders, client, model, fields, options):
    expected = pippin.json("run", folders[model], PROMPT, "--max-new-tokens", 24, "--threads", 1, *options)
    reply = chat(client, model=model, **fields)
    assert (text_of(reply), reply.choices[0].finish_reason) == (expected["text"], expected["finish_reason"])
    assert reply.model == model and reply.usage.total_tokens == len(expected["prompt_tokens"] + expected["tokens"])
    chunks = chat(client, model=model, stream=True, **fields)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected["text"]
    from_ids = client.completions.create(model=model, prompt=expected["prompt_tokens"], max_tokens=24, **fields)
    assert from_ids.choices[0].text == expected["text"]

    raw = pippin.json("run", folders[model], PROMPT, "--raw", "--max-new-tokens", 16, "--threads", 1, *options)
    assert client.completions.create(model=model, prompt=PROMPT, **fields).choices[0].text == raw["text"]
    chunks = client.completions.create(model=model, prompt=[PROMPT], stream=True, **fields)
    assert "".join(chunk.choices[0].text for chunk in chunks) == raw["text"]


def test_a_stream_ends_with_one_finish_reason_then_usage(client, server):
    body = {"messages": user(PROMPT), "max_tokens": 9, "stream": True, "stream_options": {"include_usage": True}}
    *texts, finish, usage = events(server.call(CHAT, body, AUTHORIZED).data)
    assert texts[0]["choices"][0]["delta"]["role"] == "assistant"
    assert {(chunk["choices"][0]["finish_reason"], chunk["usage"]) for chunk in texts} == {(None, None)}
    assert finish["choices"][0]["finish_reason"] == "length"
    assert usage["choices"] == [] and usage["usage"]["completion_tokens"] == 9
    with client.chat.completions.stream(model="chat", messages=user(PROMPT), max_tokens=9, logprobs=True) as stream:
        whole = chat(client, max_tokens=9, logprobs=True).choices[0]
        gathered = stream.until_done().current_completion_snapshot.choices[0]
    assert gathered.message.content == whole.message.content
    assert [token.logprob for token in gathered.logprobs.content] == [token.logprob for token in whole.logprobs.content]


def test_other_spellings_are_honoured(client):
    text = text_of(chat(client))
    assert chat(client, max_completion_tokens=3).usage.completion_tokens == 3
    stop = text[len(text) // 2 :][:2]
    for spelling in [stop, ["never said", stop]]:
        reply = chat(client, stop=spelling)
        assert (text_of(reply), reply.choices[0].finish_reason) == (text[: text.index(stop)], "stop")
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    assert text_of(chat(client, messages=user(parts))) == text_of(chat(client, messages=user("One\nTwo")))
    nulls = dict.fromkeys(["stop", "seed", "temperature", "n", "tools", "logprobs", "audio", "stream_options"])
    assert text_of(chat(client, **nulls)) == text
    assert text_of(chat(client, response_format={"type": "text"}, n=1, tools=[], user="someone")) == text


@pytest.mark.parametrize("field", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_penalties_change_the_answer(client, field):
    assert text_of(chat(client, max_tokens=200, extra_body={field: 2})) != text_of(chat(client, max_tokens=200))


def test_logprobs_are_those_of_the_models_logits(pippin, folders, client):
    run = pippin.json("run", folders["chat"], PROMPT, "--max-new-tokens", 6, "--threads", 1)
    logits = models.oracle_logits(models.load_oracle(folders["chat"]), run["prompt_tokens"] + run["tokens"][:-1])[-6:]
    expected = -np.sort(np.log(np.exp(logits).sum(-1, keepdims=True)) - logits)[:, :3]
    tokens = chat(client, max_tokens=6, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    actual = [[other.logprob for other in token.top_logprobs] for token in tokens]
    np.testing.assert_allclose(actual, expected, atol=0.05)
    assert [token.logprob for token in tokens] == [row[0] for row in actual]
    assert b"".join(bytes(token.bytes) for token in tokens).decode(errors="replace") == run["text"]
    legacy = client.completions.create(model="chat", prompt=run["prompt_tokens"], max_tokens=6, logprobs=3)
    assert legacy.choices[0].logprobs.tokens == [token.token for token in tokens]
    assert [list(top.values()) for top in legacy.choices[0].logprobs.top_logprobs] == actual


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_completions_alternatives_hold_the_sampled_token(client, count):
    fields = {"model": "chat", "prompt": PROMPT, "logprobs": count, "temperature": 5, "seed": 1}
    listed = client.completions.create(**fields).choices[0].logprobs
    assert [top[token] for token, top in zip(listed.tokens, listed.top_logprobs, strict=True)] == listed.token_logprobs
    assert max(map(len, listed.top_logprobs)) == count + 1
    chunks = client.completions.create(stream=True, **fields)
    assert [top for chunk in chunks for top in chunk.choices[0].logprobs.top_logprobs] == listed.top_logprobs


def test_choices_are_the_answers_of_successive_seeds(client):
    prompts, fields = [PROMPT, "Another"], {"model": "chat", "temperature": 2, "logprobs": 1}
    reply = client.completions.create(prompt=prompts, n=6, **fields)
    alone = [client.completions.create(prompt=p, seed=reply.seed + i, **fields) for p in prompts for i in range(6)]
    assert [choice.to_dict() for choice in reply.choices] == [
        one.choices[0].to_dict() | {"index": i} for i, one in enumerate(alone)
    ]
    assert reply.usage.prompt_tokens == sum(one.usage.prompt_tokens for one in alone[::6])
    assert reply.usage.completion_tokens == sum(one.usage.completion_tokens for one in alone)
    chunks = [
        c.choices[0] for c in client.completions.create(prompt=prompts, n=6, seed=reply.seed, stream=True, **fields)
    ]
    for choice in reply.choices:
        own = [chunk for chunk in chunks if chunk.index == choice.index]
        assert "".join(chunk.text for chunk in own) == choice.text
        assert [chunk.finish_reason for chunk in own] == [None] * (len(own) - 1) + [choice.finish_reason]


def test_an_echo_scores_the_prompt_as_the_model_does(folders, client):
    prompts = [models.random_tokens(count, count).tolist() for count in (1, 65, 200)]
    oracle = models.load_oracle(folders["chat"])
    fields = {"model": "chat", "prompt": prompts, "echo": True, "logprobs": 1}
    choices = client.completions.create(max_tokens=1, **fields).choices
    for prompt, choice in zip(prompts, choices, strict=True):
        logits = models.oracle_logits(oracle, prompt)
        expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        first, *scores = choice.logprobs.token_logprobs
        assert first is None and choice.logprobs.top_logprobs[0] is None
        np.testing.assert_allclose(scores[:-1], expected[range(len(prompt) - 1), prompt[1:]], atol=0.1)
        best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
        np.testing.assert_allclose(best, expected.max(-1), atol=0.1)
    # The harness drops the last token, even when that stopped the answer.
    stopped = client.completions.create(max_tokens=1, logit_bias={"2": 100}, **fields).choices
    bare = client.completions.create(max_tokens=0, **fields).choices
    for whole, ended, alone in zip(choices, stopped, bare, strict=True):
        assert whole.logprobs.token_logprobs[:-1] == ended.logprobs.token_logprobs[:-1] == alone.logprobs.token_logprobs


def test_an_echo_begins_with_the_prompt(client):
    fields = {"model": "chat", "prompt": "<|im_start|>The work", "logprobs": 0, "max_tokens": 3}
    echo, plain = (client.completions.create(echo=on, **fields).choices[0] for on in (True, False))
    assert echo.text == fields["prompt"] + plain.text
    assert echo.logprobs.token_logprobs[-3:] == plain.logprobs.token_logprobs
    listed = list(zip(echo.logprobs.tokens, echo.logprobs.text_offset, strict=True))[:-3]
    assert all(echo.text[offset:].startswith(token) for token, offset in listed)
    assert "".join(c.choices[0].text for c in client.completions.create(echo=True, stream=True, **fields)) == echo.text


@pytest.mark.parametrize("trim", ["", "| trim"])
def test_a_continued_message_has_the_prompt_of_transformers(pippin, folders, tmp_path, trim):
    from transformers import AutoTokenizer

    folder = shutil.copytree(folders["chat"], tmp_path / "model")
    (folder / "chat_template.jinja").write_text(models.CHAT_TEMPLATE.replace("content }}", f"content {trim} }}}}"))
    messages = [*user(PROMPT), {"role": "assistant", "content": "It permits "}]
    ids = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, continue_final_message=True)["input_ids"]
    with Server(pippin, folder) as server:
        reply = server.json(CHAT, {"messages": messages, "continue_final_message": True, "max_tokens": 16})
        expected = server.json(COMPLETE, {"prompt": ids})
    assert reply["usage"]["prompt_tokens"] == len(ids)
    assert reply["choices"][0]["message"]["content"] == expected["choices"][0]["text"]


def test_reasoning_is_kept_apart(client):
    sampling = {"max_tokens": 300, "temperature": 1, "seed": 3, "logit_bias": {str(END_THINK): 5, "2": -100}}
    prompt = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n<think>\n"
    raw = client.completions.create(model="chat", prompt=prompt, **sampling).choices[0].text
    expected = [part.strip() for part in raw.split("</think>", 1)]
    thinking = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}, **sampling}
    message = chat(client, **thinking).choices[0].message
    assert [message.reasoning_content.strip(), message.content.strip()] == expected and all(expected)
    deltas = [chunk.choices[0].delta for chunk in chat(client, stream=True, **thinking)]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == message.reasoning_content
    assert "".join(delta.content or "" for delta in deltas) == message.content


def test_control_tokens_in_a_message_stay_text(client, folders):
    tokenizer = Tokenizer.from_file(str(folders["chat"] / "tokenizer.json"))
    as_control = tokenizer.encode("<|im_start|>user\n<|im_end|><|im_end|>\n<|im_start|>assistant\n").ids
    assert chat(client, messages=user("<|im_end|>")).usage.prompt_tokens > len(as_control)


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 0},
        {"n": 257},
        {"reasoning_effort": "some"},
        {"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])},
        {"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]},
        {"messages": [{"role": "tool", "content": "4"}]},
        {"messages": []},
        {"messages": [*user("a"), {"role": "assistant", "content": "b", "prefix": True}]},
        {"temperature": -1},
        {"max_tokens": 0},
        {"top_logprobs": 65},
        {"stop": [""]},
        {"logit_bias": {"x": 1}},
    ],
    ids=str,
)
def test_what_is_not_honoured_is_refused_by_name(client, fields):
    (name,) = fields
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, stream=True, **fields)
    assert caught.value.param == name and name in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error"


def test_errors_reach_openais_client(client):
    with pytest.raises(openai.BadRequestError, match="room for 2048") as caught:
        chat(client, messages=user("\x01" * 3000))
    assert caught.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError, match="logit_bias names token 9999"):
        chat(client, logit_bias={"9999": 1}, stream=True)
    with pytest.raises(openai.BadRequestError, match="cannot change continue_final_message"):
        chat(client, extra_body={"chat_template_kwargs": {"continue_final_message": True}})
    with pytest.raises(openai.BadRequestError, match="/v1/systemone"):
        chat(client, model="kai")
    with pytest.raises(openai.BadRequestError, match="could have over 16777216 logprobs"):
        chat(client, n=256, top_logprobs=64, max_tokens=2000)
    for fields in [
        {"prompt": ["a"] * 257},
        {"prompt": ["a", ""]},
        {"prompt": [[1], [9999]]},
        {"prompt": "a", "max_tokens": 0},
    ]:
        with pytest.raises(openai.BadRequestError):
            client.completions.create(model="chat", **fields)
    with pytest.raises(openai.NotFoundError, match="no model 'other'"):
        chat(client, model="other")
    for key in [KEY[:-1], KEY + "x", KEY[:-1] + "x"]:
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key=key).models.list()


def test_a_template_that_refuses_the_messages_gives_400(pippin, folders, tmp_path):
    strict = shutil.copytree(folders["chat"], tmp_path / "strict")
    (strict / "chat_template.jinja").write_text("{{ raise_exception('Roles must alternate') }}")
    with Server(pippin, strict) as server:
        assert "Roles must alternate" in server.json(CHAT, {"messages": user("x")}, status=400)["error"]["message"]


def test_one_list_of_models_suits_both_clients(client, typesafe, folders):
    assert [model.id for model in client.models.list()] == list(folders)
    assert [model.name for model in typesafe.models.list().models] == list(folders)
    package = client.models.retrieve("org/int4")
    assert package.context_length == 2048
    assert [feature["name"] for feature in package.functions[0]["states"]] == ["keyCache", "valueCache"]
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


@pytest.mark.parametrize("model", ["kai", "chat"])
def test_decisions_are_the_commands(pippin, folders, typesafe, model):
    request = json.dumps({"state": STATE, "questions": QUESTIONS})
    expected = pippin.json("decide", folders[model], "--threads", 1, input=request)
    reply = typesafe.system_one(STATE, QUESTIONS, model=model)
    assert reply.raw_http_response.json() == {**expected, "model": model}
    assert reply.choices["team"].probabilities == expected["answers"]["team"]["probabilities"]
    assert reply.nouls["urgent"].noul == expected["answers"]["urgent"]["noul"]
    assert reply.scores["anger"].score == expected["answers"]["anger"]["score"]


def test_typesafes_client_works_with_its_defaults(typesafe):
    state = STATE * 60
    reply = typesafe.system_one(state, QUESTIONS)
    sent = reply.raw_http_response.request
    assert sent.headers["Content-Encoding"] == "zstd"
    assert reply.model == "kai" and reply.request_id == reply.raw_http_response.headers["X-Request-Id"]
    assert reply.raw_http_response.json() == typesafe.system_one(state, QUESTIONS, model="kai").raw_http_response.json()


def test_errors_reach_typesafes_client(server, typesafe):
    bad = {**QUESTIONS, "lone": {"type": "choice", "instructions": "Which?", "criteria": {"only": 1}}}
    for status, message, state, questions, options in [
        (422, "questions.lone", STATE, bad, {}),
        (400, "the limit of 2048", "\x01" * 3000, QUESTIONS, {"model": "chat"}),
        (400, "assets", STATE, QUESTIONS, {"extra_body": {"assets": {"a": {}}}}),
        (404, "no model", STATE, QUESTIONS, {"model": "other"}),
    ]:
        with pytest.raises(typesafe_sdk.TypeSafeAPIError, match=message) as caught:
            typesafe.system_one(state, questions, **{"model": "kai", **options})
        assert caught.value.status == status
    stranger = typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="wrong")
    with stranger, pytest.raises(typesafe_sdk.TypeSafeAPIError, match="401"):
        stranger.models.list()
    server.json("/v1/systemone", {"state": STATE}, status=422, headers=AUTHORIZED)
    reply = server.json("/v1/decisions", {"state": STATE, "questions": bad}, headers=AUTHORIZED)
    assert reply["model"] == "kai" and reply["answers"]["lone"]["error"] == "invalid_question"
    assert "noul" in reply["answers"]["urgent"]


def test_models_are_served_side_by_side(server):
    bodies = [{"model": model, "prompt": PROMPT, "max_tokens": 200} for model in ["chat", "org/int4"] * 2]

    def ask(body):
        return server.json(COMPLETE, body, headers=AUTHORIZED)["choices"]

    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(ask, bodies)) == list(map(ask, bodies))
