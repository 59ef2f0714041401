"""What one client sends, or leaves unread, costs the server bounded memory and none of the model's time."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import small_checkpoints as small
from support.serving import CHAT, COMPLETE, DECIDE, QUESTIONS, Server, read_reply, user, wait_until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SHORT = {"prompt": "Hello", "max_tokens": 5, "temperature": 0}
ZSTD = {"Content-Encoding": "zstd"}
SIZE = 4_000_000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small.language_model(tmp_path_factory.mktemp("model"))


def peak_bytes(server):
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    command = Path(f"/proc/{server.process.pid}/exe").read_bytes()
    if b"__asan_init" in command or b"__tsan_init" in command:
        pytest.skip("a sanitizer's memory hides the server's")
    return server.status("VmHWM") * 1024


@pytest.mark.parametrize(
    ("path", "make"),
    [
        (CHAT, lambda: {"messages": user("the" * (SIZE // 3))}),
        (CHAT, lambda: {"messages": user("in the " * (SIZE // 7))}),
        (CHAT, lambda: {"messages": user("a") * (SIZE // 34)}),
        (COMPLETE, lambda: {"prompt": "in" * (SIZE // 2)}),
        (COMPLETE, lambda: {"prompt": [1] * (SIZE // 3)}),
        (DECIDE, lambda: {"state": "the" * (SIZE // 3), "questions": QUESTIONS}),
        (DECIDE, lambda: {"state": "a", "questions": {"q": {"type": "noul", "instructions": "in" * (SIZE // 2)}}}),
    ],
    ids=["word", "words", "messages", "text", "ids", "state", "question"],
)
def test_a_prompt_far_past_the_context_is_refused_in_little_memory(pippin, model, path, make):
    body, clients = json.dumps(make()).encode(), 4
    with Server(pippin, model) as server, ThreadPoolExecutor(clients) as pool:
        before = peak_bytes(server)
        list(pool.map(lambda _: server.json(path, body, status=400), range(clients)))
        assert peak_bytes(server) - before < 8 * clients * SIZE


def test_such_a_decision_never_reaches_the_scheduler(pippin, model):
    with Server(pippin, model, "--context", 400_000, "--cache-memory", 100_000) as server:
        server.begin(DECIDE, {"state": "\x01" * 300_000, "questions": QUESTIONS})  # It holds up every other decision.
        server.wait_for(requests_running=1)
        body = {"state": "a" * SIZE, "questions": QUESTIONS}
        assert "limit" in server.json(DECIDE, body, status=400)["error"]["message"]
        assert {answer["error"] for answer in server.json("/v1/decisions", body)["answers"].values()} == {
            "max_length_exceeded"
        }
        assert server.metrics()["requests_running"] == 1


def test_unfinished_bodies_are_bounded(pippin, model):
    body = json.dumps(SHORT).encode().ljust(100_000)
    with Server(pippin, model, "--max-body", len(body)) as server:
        for _ in range(40):
            server.sockets.append(server.connect())
            server.sockets[-1].sendall(server.head(COMPLETE, f"Content-Length: {len(body)}") + body[:-1])
        wait_until(lambda: server.call(COMPLETE, body).status == 503)
        server.json(COMPLETE, SHORT)
        for connection in server.sockets:
            connection.close()
        wait_until(lambda: server.call(COMPLETE, body).status == 200)


@pytest.mark.parametrize("stream", [False, True])
def test_unread_replies_are_bounded(pippin, model, stream):
    """Each is 1.5 MB in the server, and over 12 MB as JSON."""
    body = {"messages": user("Go"), "max_tokens": 3000, "ignore_eos": True, "top_logprobs": 64, "stream": stream}
    small_one = {**SHORT, "logprobs": 1}
    with Server(pippin, model) as server:
        before = peak_bytes(server)
        while server.call(COMPLETE, small_one).status == 200:
            assert len(server.sockets) < 64
            generated = server.metrics()["generated_tokens_total"]
            for _ in range(4):
                server.begin(CHAT, body, receive_buffer=4096)
            server.wait_for(generated_tokens_total=generated + 4 * 3000, requests_running=0)
        assert peak_bytes(server) - before < 200e6
        server.json(COMPLETE, SHORT)
        assert len(read_reply(server.sockets[0])[1]) > 12e6
        for connection in server.sockets:
            connection.close()
        wait_until(lambda: server.call(COMPLETE, small_one).status == 200)


def test_zstd_bodies(pippin, model):
    plain = json.dumps(SHORT).encode().ljust(100_000)
    streaming = zstd.ZstdCompressor()
    without_size = streaming.compress(plain[:10]) + streaming.compress(plain[10:]) + streaming.flush()
    whole = zstd.compress(plain)
    with Server(pippin, model, "--max-body", len(plain)) as server:
        expected = server.json(COMPLETE, plain)["choices"]
        for body in [whole, without_size, zstd.compress(plain[:10]) + zstd.compress(plain[10:])]:
            assert server.json(COMPLETE, body, headers=ZSTD)["choices"] == expected
        for body in [b"", plain, whole[:-1], whole + b"x"]:
            server.json(COMPLETE, body, status=400, headers=ZSTD)
        server.json(COMPLETE, zstd.compress(plain + b" "), status=413, headers=ZSTD)
        refused = server.call(COMPLETE, whole, {"Content-Encoding": "zstd, zstd"})
        assert (refused.status, refused.getheader("Accept-Encoding")) == (415, "zstd")
        dice = random.Random(1)
        for _ in range(200):
            damaged = bytearray(whole)
            damaged[dice.randrange(len(whole))] = dice.randrange(256)
            assert server.call(COMPLETE, bytes(damaged), ZSTD).status in (200, 400, 413)


def test_a_zstd_body_is_never_unpacked_past_the_limit(pippin, model):
    with Server(pippin, model) as server:
        before = peak_bytes(server)
        server.json(COMPLETE, zstd.compress(b" " * 10_000_000) * 400, status=413, headers=ZSTD)
        assert peak_bytes(server) - before < 30e6
