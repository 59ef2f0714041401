"""A Hugging Face hub on loopback that serves a few repositories, and can misbehave on request."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "owner/model"


def git_hash(content, algorithm="sha1"):
    return hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest()


def is_large(path):
    return path.endswith((".safetensors", ".bin"))


def blob_name(path, content, algorithm="sha1"):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_hash(content, algorithm)


def entry(path, content, algorithm):
    large = {"lfs": {"oid": blob_name(path, content), "size": len(content), "pointerSize": 134}}
    return {"type": "file", "path": path, "size": len(content), "oid": git_hash(content, algorithm)} | (
        large if is_large(path) else {}
    )


def content_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if not path.is_dir()}


def name_tokenizer(package, name):
    """Overwrites one metadata entry with another of its length, which spares the import of coremltools."""
    file = package / "Data" / "com.apple.CoreML" / "model.mlmodel"
    old = re.search(rb"\n,com\.github\.apple\.coremltools\.conversion_date\x12\n.{10}", file.read_bytes()).group()
    new = b"\n\x1dco.huggingface.exporters.name\x12%c%s" % (len(name), name.encode())
    spare = len(old) - len(new) - 2
    file.write_bytes(file.read_bytes().replace(old, new + b"\x1a%c" % spare + bytes(spare)))  # An unknown field.


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", cut=None, **headers):
        """`cut` drops the connection after that many bytes of the body."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        self.close_connection = cut is not None
        return True

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append(SimpleNamespace(method=self.command, path=unquote(url.path), headers=self.headers))
        if hub.intercept(self):
            return
        if found := re.match(r"/api/models/([^/]+/[^/]+)/([^/]+)/([^/]+)", url.path):
            name, route, revision = map(unquote, found.groups())
            if (commit := hub.resolve(name, revision)) in hub.commits:
                return self.describe(name, route, commit, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif found := re.match(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.*)", url.path):
            name, revision, path = map(unquote, found.groups())
            if path in hub.commits.get(commit := hub.resolve(name, revision), {}):
                return self.send_file(commit, path)
        self.reply(404)

    do_HEAD = do_GET

    def describe(self, name, route, commit, cursor):
        hub = self.server
        if route == "revision":
            return self.reply(200, json.dumps({"id": name, "sha": commit}).encode())
        entries = [hub.edit_entry(entry(*item, hub.algorithm)) for item in hub.commits[commit].items()]
        end = cursor + hub.page_size
        link = {"Link": f'<{hub.url}/api/models/{name}/tree/{commit}?recursive=true&cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[cursor:end]).encode(), **(link if end < len(entries) else {}))

    def send_file(self, commit, path):
        content = self.server.commits[commit][path]
        headers = {"ETag": f'"{blob_name(path, content, self.server.algorithm)}"', "X_Repo_Commit": commit}
        if "Range" not in self.headers:
            return self.reply(200, content, **headers)
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.reply(206, content[start:], Content_Range=f"bytes {start}-{len(content) - 1}/{len(content)}", **headers)


class MockHub(ThreadingHTTPServer):
    """`intercept(handler)` may answer a request itself and return true; `edit_entry` may change a listed file."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.requests = {}, {}, []
        self.page_size = 5
        self.algorithm = "sha1"  # Of Git's commits and blobs.
        self.intercept = lambda handler: False
        self.edit_entry = lambda entry: entry

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def publish(self, files, ref="main", name=NAME):
        commit = self.refs.setdefault(name, {})[ref] = hashlib.new(self.algorithm, repr(files).encode()).hexdigest()
        self.commits[commit] = files
        return commit

    def resolve(self, name, revision):
        return self.refs[name].get(revision, revision) if name in self.refs else None

    def downloads(self, suffix=""):
        return [r for r in self.requests if r.method == "GET" and "/resolve/" in r.path and r.path.endswith(suffix)]

    def environment(self, home):
        """Variables that point a client here and at an empty cache, and hide the user's own settings."""
        hidden = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"]
        hidden += ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_PROGRESS_BARS", "HF_HUB_DISABLE_SYMLINKS"]
        return dict.fromkeys(hidden) | {"HF_ENDPOINT": self.url, "HF_HOME": home, "no_proxy": "127.0.0.1"}
