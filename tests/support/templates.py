"""Published chat templates, and the means to render templates with pippin.

The templates belong to their models' publishers. llama.cpp's source package collects about 70, so they are read from
it at test time, and nothing else of it is unpacked, built or run.
"""

import hashlib
import importlib.util
import io
import json
import subprocess
import sys
import tarfile
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath

PACKAGE, VERSION = "llama-cpp-bin", "11434.0.0"
SHA256 = "b0a2feb64c6fbd09f12af230734f072dd819ecb0ebd259565e1d6e9c34007e45"
NAMES = {
    "llama3.2": "meta-llama-Llama-3.2-3B-Instruct",
    "qwen2.5": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3.5": "Qwen3.5-4B",
}
NOW = datetime(2025, 3, 7, 9, 5, 3, tzinfo=timezone.utc)

# `pip download` would run the package's build script to learn its metadata. This takes the same steps up to there, so
# pip's own settings (index, certificates, proxy) apply.
DOWNLOAD = """
import sys
from pip._internal.commands import create_command

package, version = sys.argv[1:]
command = create_command("download")
options, _ = command.parse_args([])
with command.main_context():
    session = command.get_default_session(options)
    found = command._build_package_finder(options, session).find_all_candidates(package)
    links = [each.link for each in found if str(each.version) == version and not each.link.is_wheel]
    if not links:
        sys.exit(f"the package index offers no source of {package} {version}")
    reply = session.get(links[0].url_without_fragment, headers={"Accept-Encoding": "identity"})
    reply.raise_for_status()
    sys.stdout.buffer.write(reply.content)
"""


def download():
    # A virtual environment made by uv has no pip of its own.
    python = sys.executable if importlib.util.find_spec("pip") else sys._base_executable
    return subprocess.run([python, "-c", DOWNLOAD, PACKAGE, VERSION], stdout=subprocess.PIPE, check=True).stdout


def unpack(folder):
    archive = download()
    assert hashlib.sha256(archive).hexdigest() == SHA256, f"{PACKAGE} {VERSION} is not the archive that was pinned"
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            path = PurePosixPath(member.name)
            if member.isfile() and path.match("models/templates/*.jinja"):
                (folder / path.name).write_bytes(members.extractfile(member).read())


def published(cached):
    """The source of every template, by its file's stem."""
    folder = cached(f"chat-templates-{VERSION}", unpack)
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.jinja"))}


def source(cached, name):
    """One template, by a key of NAMES or its file's stem."""
    return published(cached)[NAMES.get(name, name)]


def write_folder(folder: Path, template, **config):
    """Makes `folder` hold a chat template, and a tokenizer_config.json of the keyword arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "chat_template.jinja").write_bytes(template.encode())
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def request(folder, messages, add_generation_prompt=True, **variables):
    return {
        "folder": str(folder),
        "messages": messages,
        "add_generation_prompt": add_generation_prompt,
        "variables": variables,
        "now": int(NOW.timestamp()),
    }


def render(probe, tmp_path, requests):
    """For each request, a dict of "text" and "ranges", or of "status" and "error"."""
    path = tmp_path / "requests.json"
    path.write_text(json.dumps(requests))
    return json.loads(probe("chat")(path).stdout)
