"""The server's scheduling, HTTP and guards. Waiting is for events, never for a measured time."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

from support import ROOT, drafter_models, hybrid_models, models
from support.serving import CHAT, COMPLETE, DECIDE, QUESTIONS, Server, events, read_reply, user, wait_until

# With so long a context, these go on until their client leaves.
ROOMY = ["--context", 400_000, "--cache-memory", 100_000]
ENDLESS = {"prompt": [7, 8, 9], "max_tokens": 399_000, "ignore_eos": True}
ENDLESS_PROMPT = {"prompt": [5] * 399_000}
ENDLESS_DECISION = {"state": "\x01" * 300_000, "questions": {"urgent": QUESTIONS["urgent"]}}
SHORT = {"prompt": "Hello", "max_tokens": 5}


@pytest.fixture(scope="module")
def model(cached):
    return models.checkpoint(cached, "llama")


@pytest.fixture(scope="module")
def server(pippin, model):
    with Server(pippin, model, "--max-body", 100_000) as running:
        yield running


def tokens(count, seed):
    return models.random_tokens(count, seed).tolist()


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("kind", ["plain", "lookup", "dflash", "hybrid"])
def test_eight_at_once_share_steps_and_get_what_they_get_alone(pippin, cached, model, kind):
    package = hybrid_models.checkpoint(cached) if kind == "hybrid" else models.package(cached, "llama-int4")
    draft = ["--draft", "auto"] if kind == "lookup" else []
    if kind == "dflash":
        draft = ["--draft", drafter_models.checkpoint(cached, model), "--draft-block", 2]
    common = {"max_tokens": 200, "ignore_eos": True, "logprobs": 2}
    bodies = [{"prompt": tokens(20 + 45 * i, i), "temperature": i % 2, "seed": i, **common} for i in range(8)]
    with Server(pippin, package, "--parallel", 1) as alone:
        expected = [alone.json(COMPLETE, body)["choices"] for body in bodies]
    with Server(pippin, package, *draft, threads=2) as together:
        connections = [together.connect() for _ in bodies]
        together.sockets += connections
        for connection, body in zip(connections, bodies, strict=True):
            connection.sendall(together.encode(COMPLETE, body)[:-1])
        for connection in connections:
            connection.sendall(b"}")
        assert [json.loads(read_reply(connection)[1])["choices"] for connection in connections] == expected
        metrics = together.metrics()
        assert metrics["steps_total"] < metrics["generated_tokens_total"] == 8 * 200


def test_a_second_turn_is_cached_and_gives_the_cold_text(pippin, model, server):
    history = user("\x01" * 1500)
    first = server.json(CHAT, {"messages": history, "max_tokens": 8})
    server.json(CHAT, {"messages": user("\x01" * 700 + "Another conversation that begins alike"), "max_tokens": 8})
    body = {"messages": [*history, first["choices"][0]["message"], *user("And then?")], "max_tokens": 40}
    warm = server.json(CHAT, body)
    with Server(pippin, model) as fresh:
        cold = fresh.json(CHAT, body)
    assert warm["choices"] == cold["choices"]
    assert cached_tokens(cold) == 0 and cached_tokens(warm) >= first["usage"]["prompt_tokens"] > 1500


def test_a_prefix_is_taken_from_a_busy_session(pippin, model, server):
    body = {"prompt": tokens(900, 1) + tokens(20, 2)}
    with Server(pippin, model, *ROOMY) as busy:
        busy.begin(COMPLETE, {**ENDLESS, "prompt": tokens(900, 1)})
        wait_until(lambda: busy.metrics()["generated_tokens_total"])
        reply = busy.json(COMPLETE, body)
    assert cached_tokens(reply) == 900 and reply["choices"] == server.json(COMPLETE, body)["choices"]


def test_sessions_stay_within_the_memory_bound(pippin, model):
    assert "raise --cache-memory" in pippin.fails("serve", model, "--port", 0, "--cache-memory", 1)
    # One that is alone runs whatever it takes, and with the mask of its last slice that is just over 3 MB.
    with Server(pippin, model, "--cache-memory", 4) as server:
        server.json(COMPLETE, {"prompt": tokens(2000, 99)})
        one = server.metrics()["cache_bytes"]
        connections = [server.begin(COMPLETE, {"prompt": tokens(2000, seed)}) for seed in range(16)]
        for connection in connections:
            metrics = server.metrics()
            assert metrics["cache_bytes"] <= metrics["cache_limit_bytes"] == 4e6 < 8 * one
            assert read_reply(connection)[0] == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (COMPLETE, ENDLESS),
        (COMPLETE, {**ENDLESS, "stream": True}),
        (COMPLETE, {**ENDLESS, "n": 20}),
        (COMPLETE, ENDLESS_PROMPT),
        (DECIDE, ENDLESS_DECISION),
    ],
    ids=["decoding", "streaming", "choices", "prefill", "decision"],
)
def test_long_work_lets_others_through_and_stops_when_its_client_leaves(pippin, model, server, path, body):
    with Server(pippin, model, *ROOMY) as busy:
        connection = busy.begin(path, body)
        busy.wait_for(requests_running=1)
        assert busy.json("/health") == {"status": "ok"}
        assert busy.json(COMPLETE, SHORT)["choices"] == server.json(COMPLETE, SHORT)["choices"]
        assert busy.metrics()["requests_running"] == 1
        connection.close()
        busy.wait_for(requests_running=0, requests_abandoned_total=1)
        wait_until(lambda: f"{path} 499" in busy.log())


def test_a_client_that_left_costs_at_most_the_step_under_way(pippin, model):
    with Server(pippin, model, *ROOMY) as server:
        connection = server.begin(COMPLETE, ENDLESS)
        server.wait_for(requests_running=1)
        connection.close()
        steps = server.metrics()["steps_total"]
        server.wait_for(requests_running=0)
        assert server.metrics()["steps_total"] <= steps + 1


def test_a_decision_is_unchanged_by_generations_in_between(pippin, model):
    body = {"state": "\x01" * 4000, "questions": QUESTIONS}
    with Server(pippin, model, *ROOMY) as alone, Server(pippin, model, *ROOMY) as busy:
        expected = alone.json(DECIDE, body)
        busy.begin(COMPLETE, ENDLESS)
        busy.wait_for(requests_running=1)
        assert busy.json(DECIDE, body) == expected


def test_a_full_queue_is_refused_and_waiting_is_not_idleness(pippin, model):
    with Server(pippin, model, *ROOMY, "--parallel", 1, "--queue", 2, "--idle-timeout", 1) as server:
        blocker = server.begin(COMPLETE, ENDLESS)
        server.wait_for(requests_running=1)
        leaver, waiter = server.begin(COMPLETE, SHORT), server.begin(COMPLETE, {**SHORT, "stream": True})
        server.wait_for(requests_queued=2)
        refused = server.call(COMPLETE, SHORT)
        assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
        leaver.close()
        server.wait_for(requests_queued=1, requests_abandoned_total=1)
        for _ in range(2):
            with server.connect() as silent:
                assert silent.recv(1) == b""
        blocker.close()
        status, body = read_reply(waiter)
        assert status == 200 and events(body)[-1]["choices"][0]["finish_reason"] == "length"


def test_a_client_that_does_not_read_stalls_nobody(server):
    """Its reply is larger than the buffers of both sockets."""
    body = {"messages": user("Go"), "max_tokens": 2000, "ignore_eos": True, "top_logprobs": 64, "stream": True}
    before = server.metrics()["generated_tokens_total"]
    connection = server.begin(CHAT, body, receive_buffer=4096)
    server.wait_for(generated_tokens_total=before + 2000)
    server.json(COMPLETE, SHORT)
    data = read_reply(connection)[1]
    assert len(data) > 6e6 and sum(len(event["choices"][0]["logprobs"]["content"]) for event in events(data)) == 2000


def test_sigterm_finishes_what_is_running(pippin, model):
    with Server(pippin, model, *ROOMY, "--parallel", 2) as server:
        blocker = server.begin(COMPLETE, ENDLESS)
        running = server.begin(COMPLETE, {**ENDLESS, "max_tokens": 2500})
        server.wait_for(prompt_tokens_total=2 * len(ENDLESS["prompt"]))  # Both have started.
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.call("/health").status == 503)
        assert server.json(COMPLETE, SHORT, status=503)["error"]["code"] == "shutting_down"
        assert json.loads(read_reply(running)[1])["usage"]["completion_tokens"] == 2500
        blocker.close()
        assert server.process.wait(120) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_server_does_not_run(pippin, model):
    with Server(pippin, model, threads=2) as server:
        assert read_reply(server.begin(COMPLETE, SHORT))[0] == 200  # Its connection stays open.

        def activity():
            tasks = [f"task/{task}" for task in os.listdir(f"/proc/{server.process.pid}/task")]
            ticks = Path(f"/proc/{server.process.pid}/stat").read_text().split()[13:15]
            return ticks, [server.status("voluntary_ctxt_switches", task) for task in tasks]

        def sleeps_throughout():
            before = activity()
            time.sleep(1)
            return activity() == before

        wait_until(sleeps_throughout)


def test_chunks_continue_keep_alive_and_surrogates(server):
    expected = server.json(COMPLETE, '{"prompt": "\U0001f600"}'.encode())["choices"]
    body = rb'{"prompt": "\ud83d\ude00"}'
    with server.connect() as connection:
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [body[:15], body[15:], b""])
        connection.sendall(server.head(COMPLETE, "Transfer-Encoding: chunked") + chunks)
        assert json.loads(read_reply(connection)[1])["choices"] == expected
        connection.sendall(server.head(COMPLETE, "Expect: 100-continue", f"Content-Length: {len(body)}"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert json.loads(read_reply(connection)[1])["choices"] == expected


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "a"} x', b"[" * 50_000], ids=len
)
def test_broken_json(server, body):
    assert server.json(COMPLETE, body, status=400)["error"]["code"] == "invalid_json"


def test_oversized_bodies(server):
    server.json(COMPLETE, json.dumps(SHORT).encode().ljust(100_000))
    server.json(COMPLETE, b" " * 100_001, status=413)
    server.json(COMPLETE, b" " * 5_000_000, status=413)
    for request in [
        server.head(COMPLETE, "Expect: 100-continue", "Content-Length: 100001"),
        server.head(COMPLETE, "Content-Length: 99999999999"),
        server.head(COMPLETE, "Transfer-Encoding: chunked") + b"20000\r\n" + b" " * 0x20000 + b"\r\n0\r\n\r\n",
    ]:
        with server.connect() as connection:
            connection.sendall(request)
            assert read_reply(connection)[0] == 413


def test_routes_and_methods(server):
    server.json("/v2/other", status=404)
    assert server.call(CHAT).getheader("Allow") == "POST, OPTIONS"
    assert server.call("/health", method="HEAD").status == 200
    server.json(COMPLETE, SHORT, status=415, headers={"Content-Encoding": "gzip"})
    assert server.json(COMPLETE, {**SHORT, "model": "any name"})["model"] == "llama"


def test_the_description_covers_the_routes_and_every_field(server):
    description = server.json("/openapi.json")
    source = ROOT / "server"
    routes = re.findall(r'\{"(GET|POST)", "(\S+)", answer_(?!asset)', (source / "exchange.c").read_text())
    assert {(method.upper(), path) for path, item in description["paths"].items() for method in item} == set(routes)
    schemas = description["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(description))) == set(schemas)
    table = (source / "fields.c").read_text()
    groups = dict(re.findall(r"(\w+) = ([A-Z |]+?)(?=,| \})", table))

    def kinds(names):
        return {kind for name in names.split(" | ") for kind in (kinds(groups[name]) if name in groups else [name])}

    def members(name):
        inherited = [members(part["$ref"].split("/")[-1]) for part in schemas[name].get("allOf", [])]
        return set(schemas[name]["properties"]).union(*inherited)

    fields = re.findall(r'^    \{"(\w+)", ([A-Z |]+)', table, re.MULTILINE)
    for kind in ["Chat", "Completion", "Response", "Message", "Decision"]:
        assert members(f"{kind}Request") == {name for name, names in fields if kind.upper() in kinds(names)}


def test_by_default_only_loopback_and_no_other_origin(server):
    assert server.url == f"http://127.0.0.1:{server.port}"  # As the socket reports it.
    for host in ["localhost", f"LOCALHOST:{server.port}", "[::1]:80", "127.0.0.1"]:
        server.json("/health", headers={"Host": host})
    for host in ["site.example", "localhost.example:80", "127.0.0.1.example", "x" * 300]:
        server.json("/health", status=403, headers={"Host": host})
    server.json(COMPLETE, SHORT, headers={"Origin": server.url})
    for origin in ["http://site.example", "http://127.0.0.1:1", "null"]:
        for reply in [server.call(COMPLETE, SHORT, {"Origin": origin}, method) for method in ["POST", "OPTIONS"]]:
            assert reply.status == 403 and not reply.getheader("Access-Control-Allow-Origin")


def test_hosts_origins_and_a_key_can_be_given(pippin, model):
    options = ["--allow-origin", "http://app.example", "--allow-host", "box.example"]
    with Server(pippin, model, *options, env={"PIPPIN_API_KEY": "sesame"}) as server:
        headers = {"Origin": "http://app.example", "Host": "box.example:8080"}
        asked = server.call(CHAT, None, {**headers, "Access-Control-Request-Headers": "authorization"}, "OPTIONS")
        assert (asked.status, asked.getheader("Access-Control-Allow-Headers")) == (204, "authorization")
        reply = server.call(COMPLETE, SHORT, {**headers, "Authorization": "Bearer sesame"})
        assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (200, "http://app.example")
        server.json("/health", status=403, headers={"Origin": "http://other.example"})
        statuses = [server.call(path).status for path in ["/", "/health", "/metrics", "/v1/models", "/v1/models/x"]]
        assert statuses == [200, 200, 401, 401, 401]


def test_the_log_has_a_line_a_request_and_no_text_of_the_clients(pippin, model):
    with Server(pippin, model, "--context", 300) as server:
        assert server.json("/v1/models")["data"][0]["context_length"] == 300
        server.json(CHAT, {"model": "secret", "messages": user("secret"), "max_tokens": 3})
        server.json(CHAT, {"secret": 1}, status=400)
        server.json("/secret?secret", status=404)
        wait_until(lambda: server.log().count("\n") == 4)
        assert "secret" not in server.log()
        assert re.search(rf"POST {CHAT} 200 \S+ model=llama prompt=\d+ cached=0 generated=3\n", server.log())
        metrics = server.metrics()
        assert metrics[f'requests_total{{route="{CHAT}",status="400"}}'] == metrics["first_token_seconds_count"] == 1


def test_what_cannot_be_served_fails_at_the_start(pippin, model, server):
    assert "cannot listen on 127.0.0.1" in pippin.fails("serve", model, "--port", server.port)
    assert "--name" in pippin.fails("serve", model, model, status=2)
    assert "key is empty" in pippin.fails("serve", model, "--api-key", "", status=2)
