"""/v1/embeddings, with OpenAI's client on loopback."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

import pippin as binding
from support import serving, small_checkpoints
from support.encoder_models import LONG, TEXTS, tiny

SHORT = TEXTS[:3]


@pytest.fixture(scope="module")
def server(pippin, tmp_path_factory):
    chat = small_checkpoints.language_model(tmp_path_factory.mktemp("served") / "chat")
    with serving.Server(pippin, tiny("prompts"), chat, tiny("bert")) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="none", max_retries=0) as client:
        yield client


def rows(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return np.array([item.embedding for item in reply.data], np.float32)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 64}], ids=["base64", "float"])
def test_the_client_gets_the_librarys_bits(client, options):
    model = binding.Model(tiny("bert"))
    reply = client.embeddings.create(model="bert", input=SHORT, **options)
    assert (rows(reply) == model.embed(SHORT)).all() and reply.model == "bert"
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(len(model.tokenize(text)) for text in SHORT)
    assert (rows(client.embeddings.create(model="bert", input=SHORT[0], **options)) == rows(reply)[:1]).all()


def test_prompts_and_truncation(client):
    reply = client.embeddings.create(
        model="prompts", input=TEXTS, extra_body={"prompt_name": "passage", "truncate": True}
    )
    assert (rows(reply) == binding.Model(tiny("prompts")).embed(TEXTS, prompt_name="passage", truncate=True)).all()


def test_each_route_finds_a_model_of_its_kind(server):
    assert [model["kind"] for model in server.json("/v1/models")["data"]] == ["encoder", "chat", "encoder"]
    assert server.json("/v1/embeddings", {"input": "x"})["model"] == "prompts"
    assert server.json("/v1/completions", {"prompt": "x", "max_tokens": 1})["model"] == "chat"
    refused = server.json("/v1/completions", {"prompt": "x", "model": "bert"}, status=400)
    assert "/v1/embeddings" in refused["error"]["message"]
    request = {"state": "x", "questions": {"team": serving.QUESTIONS["team"]}}
    wanted = binding.Model(tiny("bert")).system_one(**request)["answers"]
    assert server.json("/v1/systemone", request | {"model": "bert"})["answers"] == wanted


def test_requests_at_once(client):
    batches = [[f"x {i} {j}" for i in range(200)] for j in range(4)]
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda texts: client.embeddings.create(model="bert", input=texts), batches)
    for texts, reply in zip(batches, replies, strict=True):
        assert (rows(reply) == binding.Model(tiny("bert")).embed(texts)).all()


@pytest.mark.parametrize(
    ("body", "field", "message"),
    [
        ({"input": None}, "input", "must be a string"),
        ({"input": []}, "input", "1 to 2048"),
        ({"input": ["x"] * 2049}, "input", "1 to 2048"),
        ({"input": ["x", None]}, "input", "input[1]"),
        ({"input": [[1, 2]]}, "input", "check_embedding_ctx_length"),
        ({"input": ["x", LONG]}, "input", "input[1]: the text has far more tokens"),
        ({"dimensions": 32}, "dimensions", "64"),
        ({"encoding_format": "int8"}, "encoding_format", "float or base64"),
        ({"prompt_name": "title"}, "prompt_name", "no prompt named 'title'"),
        ({"stream": True}, "stream", "not supported"),
        ({"model": "chat"}, "model", "no encoder"),
    ],
    ids=range(11),
)
def test_refusals(server, body, field, message):
    error = server.json("/v1/embeddings", {"model": "bert", "input": "x"} | body, status=400)["error"]
    assert error["param"] == field and message in error["message"]
