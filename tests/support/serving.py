"""A `pippin serve` of our own on 127.0.0.1, and plain HTTP for it. Needs only the standard library."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE = 120  # Seconds, after which something hangs.
CHAT, COMPLETE, DECIDE = "/v1/chat/completions", "/v1/completions", "/v1/systemone"
RESPOND, MESSAGES = "/v1/responses", "/v1/messages"
END_THINK, MARKUP_TOKEN = 512, 513
MARKUP = "<img src=x onerror=window.ran=1><b>bold</b>"
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "Invoices", "sales": None}},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross", "furious"]},
}


def chat_model(checkpoint, folder):
    """A copy of a tiny checkpoint with two more tokens, and a template that opens a <think> block when asked to."""
    shutil.copytree(checkpoint, folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, text in [(END_THINK, "</think>"), (MARKUP_TOKEN, MARKUP)]:
        tokenizer["added_tokens"].append(
            {**tokenizer["added_tokens"][0], "id": token, "content": text, "special": False}
        )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] += "{% if enable_thinking %}<think>\n{% endif %}"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def user(text):
    return [{"role": "user", "content": text}]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def events(body):
    """The objects in a whole stream, which must end properly."""
    *blocks, done, rest = body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(block.startswith("data: ") for block in blocks)
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


def read_reply(connection):
    """The status and the body of the next reply on a socket."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()


class Server:
    """A context manager. On leaving it, the server must stop cleanly at SIGTERM."""

    def __init__(self, program, *arguments, threads=1, env=None, plain=True):
        """Unless a drafter is named, it is `plain`: a model that repeats itself would finish long requests at once."""
        arguments += ("--draft", "none") * (plain and "--draft" not in arguments)
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        command = [program, "serve", *map(str, arguments), "--port", "0", "--threads", str(threads), "--json"]
        environment = {**os.environ, "PIPPIN_API_KEY": None, **(env or {})}
        environment = {name: str(value) for name, value in environment.items() if value is not None}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment)
        line = self.process.stdout.readline()
        assert line, self.log()
        announced = json.loads(line)
        self.url, self.port = announced["url"], announced["port"]
        self.sockets = []

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for connection in self.sockets:
            connection.close()
        try:
            if not failure[0]:
                self.process.send_signal(signal.SIGTERM)
                assert self.process.wait(PATIENCE) == 0, self.log()[-8000:]
        finally:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
            self.folder.cleanup()

    def log(self):
        return self.log_path.read_text()

    def call(self, path, body=None, headers=None, method=None):
        """The reply, with its body in `data`. `body` is bytes, or something for JSON."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            reply = connection.getresponse()
            reply.data = reply.read()
            return reply
        finally:
            connection.close()

    def json(self, path, body=None, status=200, **options):
        reply = self.call(path, body, **options)
        assert reply.status == status, reply.data
        return json.loads(reply.data)

    def connect(self, receive_buffer=None):
        connection = socket.socket()
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(PATIENCE)
        connection.connect((HOST, self.port))
        return connection

    @staticmethod
    def head(path, *headers):
        return "\r\n".join([f"POST {path} HTTP/1.1", f"Host: {HOST}", *headers, "", ""]).encode()

    def encode(self, path, body):
        data = json.dumps(body).encode()
        return self.head(path, f"Content-Length: {len(data)}") + data

    def begin(self, path, body, **options):
        """A socket on which the request has been sent. It is closed with the server at the latest."""
        self.sockets.append(self.connect(**options))
        self.sockets[-1].sendall(self.encode(path, body))
        return self.sockets[-1]

    def metrics(self):
        lines = [line.rsplit(" ", 1) for line in self.call("/metrics").data.decode().splitlines() if line[0] != "#"]
        return {name.removeprefix("pippin_"): float(value) for name, value in lines}

    def wait_for(self, **values):
        wait_until(lambda: self.metrics().items() >= values.items())

    def status(self, field, task=""):
        """A number from Linux's /proc/PID/status."""
        lines = Path(f"/proc/{self.process.pid}/{task}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
