"""`pippin serve` beside llama-server: throughput and time to first token for 1 and 8 clients, and a second turn.

Both servers are started here, on 127.0.0.1, and get the same token ids and the same number of tokens to write. Rounds
alternate between them, and figures are medians. Throughput is all output tokens over the whole time, prompts included.
Eight clients that only decode are also held against `pippin bench`'s pass of 8 rows, which has no server around it.
"""

import argparse
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp import LlamaCpp
from model_files import ModelFiles
from paired import in_turn
from processes import BenchError, note, run
from script_cases import markdown

HOST = "127.0.0.1"
CLIENTS, CONTEXT, HISTORY, TURN_TOKENS = 8, 2048, 1500, 16
PATIENCE = 120


@dataclass(frozen=True)
class Answer:
    text: str
    first_token_seconds: float


@dataclass(frozen=True)
class Burst:
    answers: list[Answer]
    tokens_per_second: float

    @property
    def first_token_seconds(self) -> float:
        return statistics.median(answer.first_token_seconds for answer in self.answers)


@dataclass(frozen=True)
class Server:
    port: int

    def is_ready(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        with suppress(OSError):
            connection.request("GET", "/health")
            ready = connection.getresponse().status == 200
            connection.close()
            return ready
        return False

    def complete(self, prompt: Sequence[int], tokens: int) -> Answer:
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
        body["stream_options"] = {"include_usage": True}
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        started = time.perf_counter()
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise BenchError(f"HTTP {reply.status}: {reply.read().decode()}")
        text, first = "", 0.0
        usage: dict[str, Any] = {}
        for line in reply:
            event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            usage = event.get("usage") or usage
            for choice in event.get("choices", []):
                first = first or time.perf_counter() - started
                text += choice["text"]
        connection.close()
        if (usage.get("prompt_tokens"), usage.get("completion_tokens")) != (len(prompt), tokens):
            raise BenchError(f"asked for {tokens} tokens after {len(prompt)}, but the usage is {usage}")
        return Answer(text, first)

    def burst(self, prompts: Sequence[Sequence[int]], tokens: int) -> Burst:
        started = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as pool:
            answers = list(pool.map(lambda prompt: self.complete(prompt, tokens), prompts))
        return Burst(answers, len(prompts) * tokens / (time.perf_counter() - started))


@contextmanager
def serving(*command: object, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        server = Server(probe.getsockname()[1])
    words = [*map(str, command), "--host", HOST, "--port", str(server.port)]
    environment = {name: value for name, value in os.environ.items() if name != "PIPPIN_API_KEY"} | {
        **(variables or {})
    }
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log, env=environment) as process:
        try:
            deadline = time.monotonic() + PATIENCE
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"{words[0]} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.05)
            server.complete([7, 8, 9], 2)
            yield server
        finally:
            process.kill()


def prompts(count: int, tokens: int, seed: int) -> list[list[int]]:
    """Different seeds share no beginning, but by chance a token. The ids suit any vocabulary, even the tests'."""
    dice = random.Random(seed)
    return [[dice.randrange(40, 500) for _ in range(tokens)] for _ in range(count)]


def start_peer(stack: ExitStack, given: argparse.Namespace) -> tuple[str, Server]:
    """With flash attention and without; the faster in a short trial is the peer."""
    variables = {name: os.environ.get(name, str(given.llama_bin)) for name in ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"]}
    command = [given.llama_bin / "llama-server", "-m", given.gguf, "-t", given.threads, "-ngl", 0, "--offline"]
    command += ["-np", CLIENTS, "-c", CLIENTS * CONTEXT]
    servers = {
        f"llama-server -fa {flash}": stack.enter_context(serving(*command, "-fa", flash, variables=variables))
        for flash in ("on", "off")
    }
    return max(servers.items(), key=lambda item: item[1].burst(prompts(CLIENTS, 8, -1), 16).tokens_per_second)


def decoding_over_block(given: argparse.Namespace, model: Path, server: Server, turn: int) -> float:
    """Prompts of one token make every pass a decoding one. The lone pass runs at the clients' mean depth."""
    tokens = 2 * given.new_tokens

    def served() -> float:
        return server.burst(prompts(CLIENTS, 1, turn), tokens).tokens_per_second

    def alone() -> float:
        options = ["--threads", given.threads, "--phases", "block", "--depth", tokens // 2, "--repeats", 5, "--json"]
        return CLIENTS / float(json.loads(run(given.pippin, "bench", model, *options).output)["block_seconds"])

    rates = {way: way() for way in in_turn([served, alone], turn)}
    return rates[served] / rates[alone]


def measure(given: argparse.Namespace) -> dict[str, Any]:
    model = given.model or ModelFiles(
        given.cache, given.pippin, LlamaCpp(given.cache, may_install=False), given.threads
    ).package("smol360", "int4")
    ours = [given.pippin, "serve", model, "--threads", given.threads, "--context", CONTEXT, "--quiet"]
    ours += ["--draft", "none"]  # The peer does not draft either.
    with ExitStack() as stack:
        servers = {"pippin": stack.enter_context(serving(*ours))}
        servers["pippin"].burst(prompts(CLIENTS, 8, -1), 16)  # As the peer's trial warms it.
        if given.gguf:
            servers.update([start_peer(stack, given)])

        bursts: dict[tuple[str, int], list[Burst]] = {(name, n): [] for n in (1, CLIENTS) for name in servers}
        for index in range(given.rounds):
            note(f"Round {index + 1} of {given.rounds}")
            for (name, clients), results in bursts.items():
                work = prompts(clients, given.prompt_tokens, 100 * (index + 1) + clients)
                results.append(servers[name].burst(work, given.new_tokens))

        over_block = [decoding_over_block(given, model, servers["pippin"], turn) for turn in range(2 * given.rounds)]

        note("A long history, and the turn after it")
        (second,) = prompts(1, HISTORY + TURN_TOKENS, 5)
        cold = {name: server.complete(second[:HISTORY], TURN_TOKENS) for name, server in servers.items()}
        warm = {name: server.complete(second, TURN_TOKENS) for name, server in servers.items()}

    with serving(*ours) as fresh:
        same_when_cold = fresh.complete(second, TURN_TOKENS).text == warm["pippin"].text
        alone = [fresh.complete(prompt, given.new_tokens).text for prompt in work]

    def speed(name: str, clients: int) -> float:
        return statistics.median(burst.tokens_per_second for burst in bursts[name, clients])

    return {
        "model": Path(model).parent.name + "/" + Path(model).name,
        "prompt_tokens": given.prompt_tokens,
        "new_tokens": given.new_tokens,
        "rounds": given.rounds,
        "peer": "measured" if given.gguf else "skipped",
        "throughput_of_eight_over_one": speed("pippin", CLIENTS) / speed("pippin", 1),
        "eight_decoding_over_block": over_block,
        "eight_get_what_they_get_alone": alone == [answer.text for answer in bursts["pippin", CLIENTS][-1].answers],
        "cached_turn_has_the_cold_text": same_when_cold,
        "clients": [
            {
                "server": name,
                "clients": clients,
                "tokens_per_second": speed(name, clients),
                "first_token_seconds": statistics.median(burst.first_token_seconds for burst in results),
            }
            for (name, clients), results in bursts.items()
        ],
        "turns": [
            {
                "server": name,
                f"first_token_seconds_for_{HISTORY}_cold": cold[name].first_token_seconds,
                f"for_{TURN_TOKENS}_more": warm[name].first_token_seconds,
                "times_sooner": cold[name].first_token_seconds / warm[name].first_token_seconds,
            }
            for name in servers
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=Path("build/pippin"))
    parser.add_argument("--cache", type=Path, help="where SmolLM2-360M's INT4 package is, or will be made")
    parser.add_argument("--model", type=Path, help="another model for pippin")
    parser.add_argument("--gguf", type=Path, help="the peer's model; without it the peer is skipped")
    parser.add_argument("--llama-bin", type=Path, help="the folder of llama-server and its libraries")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if not (given.cache or given.model) or bool(given.gguf) != bool(given.llama_bin) or given.rounds < 1:
        parser.error("give --cache or --model, --gguf together with --llama-bin, and at least one round")
    try:
        report = measure(given)
    except BenchError as error:
        sys.exit(str(error))
    print(json.dumps(report) if given.json else markdown(report))


if __name__ == "__main__":
    main()
