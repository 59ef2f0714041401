"""Loads a server of its own, on 127.0.0.1, with good, bad, slow and vanishing clients, and checks every answer.

    PYTHONPATH=tests python -m support.soak build/pippin TINY_CHAT_MODEL --seconds 600 --pause 0.5

It stops by itself, at the time or at --requests. It fails on a wrong answer, a crash, or (in runs of two minutes or
more, on Linux) memory that grew by more than a tenth from the second quarter to the last.
"""

import argparse
import json
import random
import socket
import statistics
import struct
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.serving import CHAT, COMPLETE, DECIDE, QUESTIONS, Server, events, read_reply, user

CLIENTS, PARALLEL, QUEUE, MAX_BODY = 4, 3, 2, 20_000
LONG = {"prompt": "Go on", "max_tokens": 1500, "ignore_eos": True}


def requests():
    for i in range(8):
        text = "The licensor grants you a licence to copy the work. " * (i % 4 * 3) + f"Question {i}?"
        sampling = {"max_tokens": 8 + 4 * i, "temperature": i % 2, "seed": i}
        yield CHAT, {"messages": user(text), "top_logprobs": i % 3, **sampling}
        yield COMPLETE, {"prompt": text, "stop": ["the"], **sampling}
        if i < 3:
            yield DECIDE, {"state": text, "questions": QUESTIONS}


def essence(reply):
    return reply.get("choices") or reply["answers"]


class Soak:
    """Each behaviour returns the status that it got, if any."""

    def __init__(self, server):
        self.server = server
        self.cases = [(path, body, essence(server.json(path, body))) for path, body in requests()]
        self.behaviours = [self.whole] * 4 + [self.streamed] * 3
        self.behaviours += [self.broken, self.oversized, self.slow, self.vanishing, self.burst]

    @staticmethod
    def check(status, data, expected):
        reply = json.loads(data)
        if status == 503:
            assert reply["error"]["code"] == "overloaded"
        else:
            assert status == 200 and essence(reply) == expected, data
        return status

    def whole(self, dice):
        path, body, expected = dice.choice(self.cases)
        reply = self.server.call(path, body)
        return self.check(reply.status, reply.data, expected)

    def streamed(self, dice):
        path, body, expected = dice.choice([case for case in self.cases if case[0] != DECIDE])
        reply = self.server.call(path, {**body, "stream": True})
        if reply.status != 200:
            return self.check(reply.status, reply.data, None)
        choices = [event["choices"][0] for event in events(reply.data)]
        text = "".join(choice["delta"].get("content", "") if path == CHAT else choice["text"] for choice in choices)
        assert text == (expected[0]["message"]["content"] if path == CHAT else expected[0]["text"])
        assert choices[-1]["finish_reason"] == expected[0]["finish_reason"]
        return 200

    def broken(self, dice):
        path, body, _ = dice.choice(self.cases)
        text = json.dumps(body).encode()
        self.server.json(path, text[: dice.randrange(len(text))] + dice.choice([b"", b"\xff", b"\0"]), status=400)
        return 400

    def oversized(self, dice):
        self.server.json(CHAT, b" " * (MAX_BODY + dice.randrange(1, 200_000)), status=413)
        return 413

    def slow(self, dice):
        path, body, expected = dice.choice(self.cases)
        data = self.server.encode(path, body)
        with self.server.connect(receive_buffer=1024) as connection:
            for at in range(0, len(data), 100):
                connection.sendall(data[at : at + 100])
                time.sleep(0.01)
            time.sleep(0.05)
            return self.check(*read_reply(connection), expected)

    def vanishing(self, dice):
        path, body = dice.choice([(COMPLETE, LONG), (COMPLETE, {**LONG, "stream": True}), dice.choice(self.cases)[:2]])
        data = self.server.encode(path, body)
        with self.server.connect() as connection:
            if dice.random() < 0.5:  # A reset, not an orderly close.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(data[: dice.choice([len(data), len(data), dice.randrange(len(data))])])
            time.sleep(dice.random() * 0.01)

    def burst(self, dice):
        """More long requests than fit, held until the first reply begins."""
        connections = [self.server.connect() for _ in range(PARALLEL + QUEUE + 2)]
        try:
            for connection in connections:
                connection.sendall(self.server.encode(COMPLETE, LONG))
            return self.whole(dice)
        finally:
            for connection in connections:
                connection.close()

    def client(self, seed, count, pause, stop):
        dice, seen = random.Random(seed), Counter()
        try:
            while seen.total() < count and not stop.wait(dice.random() * 2 * pause):
                behaviour = dice.choice(self.behaviours)
                seen[f"{behaviour.__name__} {behaviour(dice) or ''}".strip()] += 1
        finally:
            stop.set()
        return seen


def soak(program, model, seconds, pause=0.02, most=100_000, threads=1):
    limits = ["--parallel", PARALLEL, "--queue", QUEUE, "--max-body", MAX_BODY]
    with Server(program, model, *limits, threads=threads) as server, ThreadPoolExecutor(CLIENTS) as pool:
        load, stop, memory = Soak(server), threading.Event(), []
        clients = [pool.submit(load.client, seed, most // CLIENTS, pause, stop) for seed in range(CLIENTS)]
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline and not stop.wait(seconds / 200):
                assert server.process.poll() is None, server.log()[-8000:]
                if sys.platform == "linux":
                    memory.append(server.status("VmRSS"))
        finally:
            stop.set()
        seen = sum((client.result() for client in clients), Counter())
        server.wait_for(requests_running=0, requests_queued=0)
        assert all(essence(server.json(path, body)) == expected for path, body, expected in load.cases)
        quarter = len(memory) // 4
        resident = [statistics.median(memory[i * quarter : (i + 1) * quarter]) for i in range(4 if quarter else 0)]
        if seconds >= 120 and resident:
            assert resident[3] <= 1.1 * resident[1], f"memory grew: {resident} kB"
        abandoned = server.metrics()["requests_abandoned_total"]
        return {"outcomes": dict(sorted(seen.items())), "abandoned": abandoned, "resident_kb_by_quarter": resident}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--pause", type=float, default=0.02, help="a client's mean rest between requests")
    parser.add_argument("--requests", type=int, default=100_000)
    given = parser.parse_args()
    print(json.dumps(soak(given.program, given.model, given.seconds, given.pause, given.requests), indent=2))
