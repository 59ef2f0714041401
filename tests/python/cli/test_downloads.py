"""`pippin pull` against a hub on loopback, and beside Hugging Face's own client."""

import getpass
import itertools
import json
import os
import random
import runpy
import shutil
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support.mock_hub import NAME, MockHub, blob_name, content_of

pytestmark = pytest.mark.quick

WEIGHTS = random.Random(1).randbytes(300_000)
HALF = len(WEIGHTS) // 2
TEXT = {"config.json": b"{}", "tokenizer.json": b"[1]", "chat_template.jinja": b"x", "LICENSE": b"terms"}
EXTRAS = {"README.md": b"card", "vocab.json": b"[2]", "pytorch_model.bin": b"old", "onnx/config.json": b"[3]"}
CHECKPOINT = TEXT | {"model.safetensors": WEIGHTS}
SHARDS = {
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode(),
    "1.safetensors": b"first",
    "2.safetensors": b"second",
}


def package(name, size=10):
    return {f"{name}/Manifest.json": b"{ }", f"{name}/Data/com.apple.CoreML/weights/weight.bin": name.encode() * size}


FOUR = {"fp16": 40, "int8": 20, "int4-lut": 1, "stateful-int4": 10}
PACKAGES = {name: package(f"m-{name}.mlpackage", size) for name, size in FOUR.items()}
RELEASE = TEXT | EXTRAS | {path: content for files in PACKAGES.values() for path, content in files.items()}


@pytest.fixture
def hub():
    with MockHub() as hub:
        hub.publish(CHECKPOINT | EXTRAS)
        yield hub


@pytest.fixture
def env(hub, tmp_path):
    return hub.environment(tmp_path / "home")


@pytest.fixture
def pull(pippin, env):
    return lambda *args, name=NAME, **more: Path(pippin("pull", name, *args, env=env | more).stdout.rstrip("\n"))


@pytest.fixture
def refusal(pippin, env):
    return lambda *args, name=NAME, **more: pippin.fails("pull", name, *args, env=env | more)


@pytest.fixture
def blobs(env):
    return env["HF_HOME"] / "hub" / "models--owner--model" / "blobs"


@pytest.fixture
def theirs(hub, env, monkeypatch):
    """The folder that Hugging Face's own client gives, or None."""
    from huggingface_hub import constants, errors, hf_hub_url, snapshot_download

    for name, value in {"DISABLE_TELEMETRY": True, "DISABLE_XET": True, "OFFLINE": False}.items():
        monkeypatch.setattr(constants, f"HF_HUB_{name}", value)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.removeprefix(constants.ENDPOINT)  # Made from it at import.
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    assert hf_hub_url(NAME, "config.json", endpoint=hub.url).startswith(hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def download(home=env["HF_HOME"], **options):
        try:
            return Path(snapshot_download(NAME, cache_dir=home / "hub", endpoint=hub.url, token=False, **options))
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError):
            return None

    return download


def on_weights(hub, answer):
    hub.intercept = lambda handler: handler.path.endswith("model.safetensors") and answer(handler)


def test_a_checkpoint_comes_without_extras_and_only_once(hub, pippin, pull, env):
    assert content_of(pull()) == CHECKPOINT
    hub.requests.clear()
    result = pippin.json("pull", NAME, env=env)
    assert (result["repository"], result["commit"]) == (NAME, hub.refs[NAME]["main"])
    assert Path(result["folder"]).name == hub.refs[NAME]["main"]
    assert len(hub.requests) == 1


def test_one_of_four_packages_comes_from_one_commit(hub, pippin, env):
    commit = hub.publish(RELEASE)
    hub.intercept = lambda handler: "/tree/" in handler.path and not hub.publish(RELEASE | {"config.json": b"[]"})
    result = pippin.json("pull", NAME, env=env)
    assert result["path"] == f"{result['folder']}/m-stateful-int4.mlpackage"
    assert content_of(result["folder"]) == TEXT | PACKAGES["stateful-int4"]
    assert {request.path.split("/")[4] for request in hub.downloads()} == {commit} != {hub.refs[NAME]["main"]}


def test_a_package_can_be_named(hub, pippin, pull, refusal, env):
    hub.publish(RELEASE)
    assert "more than one" in refusal("--package", "int4")
    assert "m-fp16.mlpackage, m-int4-lut.mlpackage" in refusal("--package", "int2")
    assert content_of(pull("--package", "int8")) == TEXT | PACKAGES["int8"]
    assert pippin.json("pull", NAME, env=env | {"HF_HUB_OFFLINE": 1})["path"].endswith("m-int8.mlpackage")


DECISION = TEXT | {"decision_config.json": b"{} ", "score_bias.json": b"[4]", "decision_head.safetensors": b"head"}
DECISION |= {f"backbone/{path}": content for path, content in (SHARDS | {"config.json": b"[5]"}).items()}
BUNDLE = {"manifest.json": b"{}"} | package("a.mlpackage") | package("b.mlpackage")
SIDE_FILES = ["special_tokens_map", "added_tokens", "tokenizer_config", "generation_config", "adapter_config"]
SETTINGS = {f"{name}.json": name.encode() for name in SIDE_FILES}
SETTINGS |= {f"additional_chat_templates/{name}.jinja": name.encode() for name in ("tool_use", "rag")}
NESTED = {f"coreml/{path}": content for path, content in (TEXT | SETTINGS).items()}
NESTED |= {"coreml/coreml_config.json": b"{}", "coreml/calibration.json": b"[6]"}
ADAPTER = {"adapter_model.safetensors": b"lora"}
PICKLED_SHARDS = {"pytorch_model.bin.index.json": b'{"weight_map": {"a": "1.bin"}}', "1.bin": b"first"}
ODD_NAME = TEXT | package("core ml/é #1?.mlpackage") | {"USE_POLICY.md": b""}


@pytest.mark.parametrize(
    ("wanted", "unwanted", "args"),
    [
        (TEXT | SHARDS, {"consolidated.safetensors": b"twin"}, []),
        (DECISION, {"decision2/model.py": b"pass"}, []),
        (BUNDLE, EXTRAS, []),
        (CHECKPOINT | SETTINGS | ADAPTER, {"adapter_model.bin": b"twin", "old/added_tokens.json": b"{}"}, []),
        (TEXT | {"pytorch_model.bin": b"old"}, {"training_args.bin": b"0"} | ADAPTER, []),
        (TEXT | PICKLED_SHARDS, {"training_args.bin": b"0"}, []),
        (TEXT | package("coreml/m.mlpackage"), PICKLED_SHARDS, []),
        (TEXT | SETTINGS, SHARDS, ["--files", "tokenizer"]),
        (NESTED | package("coreml/m.mlpackage"), EXTRAS, []),
        (NESTED, package("coreml/m.mlpackage"), ["--files", "tokenizer"]),
        (ODD_NAME, EXTRAS, []),
        (CHECKPOINT, package("coreml/m.mlpackage"), []),
        (TEXT | package("m.mlpackage"), package("m.mlmodelc", 1) | SHARDS, []),
        (CHECKPOINT | {"README.md": b"card"}, package("m.mlpackage"), ["--files", "checkpoint"]),
        (TEXT, SHARDS, ["--files", "tokenizer"]),
        (RELEASE, {}, ["--files", "all"]),
    ],
)
def test_layouts(hub, pull, wanted, unwanted, args):
    hub.publish(wanted | unwanted)
    assert content_of(pull(*args)) == wanted


def test_revisions(hub, pull, refusal):
    commit = hub.publish(TEXT | SHARDS, ref="refs/pr/1")
    assert pull(name=f"{NAME}@refs/pr/1").name == pull("--revision", "refs/pr/1", HF_HUB_OFFLINE=1).name == commit
    hub.requests.clear()
    assert pull(name=f"{NAME}@{commit}").name == commit
    assert hub.requests == []
    assert f"{NAME}@v9: not found" in refusal(name=f"{NAME}@v9")
    assert "not a branch" in refusal(name=f"{NAME}@../x")
    assert "owner/name" in refusal(name="model")


def test_a_repository_without_a_model_is_refused_before_any_download(hub, refusal):
    hub.publish(TEXT | {"model.gguf": b"other"})
    assert "neither a Core ML package nor model.safetensors" in refusal()
    assert hub.downloads() == []


@pytest.mark.parametrize("path", SETTINGS)
def test_offline_a_missing_setting_is_an_error(hub, pull, refusal, path):
    hub.publish(CHECKPOINT | SETTINGS)
    (pull() / path).unlink()
    assert f"{path} is missing" in refusal(HF_HUB_OFFLINE=1)


def test_offline_a_whole_package_beats_a_part_of_a_better_one(hub, pippin, pull, env):
    hub.publish(RELEASE)
    pull("--package", "int8")
    (pull() / "m-stateful-int4.mlpackage/Manifest.json").unlink()
    assert pippin.json("pull", NAME, env=env | {"HF_HUB_OFFLINE": 1})["path"].endswith("m-int8.mlpackage")


def test_a_dropped_connection_is_resumed(hub, pull):
    on_weights(hub, lambda handler: "Range" not in handler.headers and handler.reply(200, WEIGHTS, cut=HALF))
    assert content_of(pull()) == CHECKPOINT
    assert [request.headers["Range"] for request in hub.downloads("safetensors")] == [None, f"bytes={HALF}-"]


@pytest.mark.parametrize("second_run", ["resumes", "range ignored", "part damaged"])
def test_the_next_run_finishes_a_download(hub, pull, refusal, blobs, second_run):
    on_weights(hub, lambda h: h.reply(404) if "Range" in h.headers else h.reply(200, WEIGHTS, cut=HALF))
    assert "model.safetensors" in refusal()
    partial = blobs / f"{blob_name('model.safetensors', WEIGHTS)}.incomplete"
    assert partial.read_bytes() == WEIGHTS[:HALF]
    if second_run == "part damaged":
        partial.write_bytes(bytes(HALF))
    on_weights(hub, lambda handler: second_run == "range ignored" and handler.reply(200, WEIGHTS))
    hub.requests.clear()
    assert content_of(pull()) == CHECKPOINT
    ranges = [request.headers["Range"] for request in hub.downloads("safetensors")]
    assert ranges == [f"bytes={HALF}-"] + [None] * (second_run == "part damaged")
    assert not partial.exists()


def test_a_server_that_never_gets_further_is_given_up(hub, refusal):
    on_weights(hub, lambda handler: handler.reply(200, WEIGHTS, cut=HALF))
    assert "model.safetensors" in refusal()
    assert len(hub.downloads("safetensors")) == 6


@pytest.mark.parametrize(
    ("path", "sent", "message"),
    [
        ("model.safetensors", WEIGHTS[::-1], "hash"),
        ("tokenizer.json", b"[9]", "hash"),
        ("tokenizer.json", b"[1] ", "more than the listed 3 bytes"),
    ],
    ids=["large", "small", "long"],
)
def test_wrong_content_is_not_kept(hub, refusal, blobs, path, sent, message):
    hub.intercept = lambda handler: handler.path.endswith(f"/{path}") and handler.reply(200, sent)
    error = refusal()
    assert path in error and message in error
    assert list(blobs.glob(f"{blob_name(path, CHECKPOINT[path])}*")) == []


@pytest.mark.parametrize("listing_kept", [True, False])
def test_offline(hub, pull, refusal, blobs, listing_kept):
    hub.publish(TEXT | SHARDS)
    assert "not in the cache" in refusal(HF_HUB_OFFLINE=1)
    assert hub.requests == []
    folder = pull()
    hub.requests.clear()
    if not listing_kept:
        shutil.rmtree(blobs.parent / "trees")
    (folder / "LICENSE").unlink()
    assert pull(HF_HUB_OFFLINE="true") == folder
    (folder / "2.safetensors").resolve().unlink()
    assert "2.safetensors is missing" in refusal(HF_HUB_OFFLINE=1)
    assert hub.requests == []
    assert content_of(pull()) == TEXT | SHARDS


@pytest.mark.parametrize("reply", [(200, b"<html>Log in"), (200, b"{}", 0)], ids=["portal", "drop"])
def test_the_cache_serves_when_the_hub_does_not(hub, pippin, pull, refusal, env, tmp_path, reply):
    folder = pull()
    hub.intercept = lambda handler: handler.reply(*reply)
    result = pippin("pull", NAME, env=env)
    assert result.stdout == f"{folder}\n" and "using the cached" in result.stderr
    assert "cannot be reached" in refusal(HF_HUB_CACHE=tmp_path / "empty")


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (401, {"X_Error_Message": "Invalid credentials in Authorization header"}),
        (403, {"X_Error_Code": "GatedRepo"}),
        (404, {"X_Error_Code": "RepoNotFound"}),
        (404, {"X_Error_Code": "RevisionNotFound"}),
        (429, {"Retry_After": 1000}),
        (451, {}),
        (503, {}),
    ],
)
def test_the_cache_serves_after_a_refusal_as_in_huggingface_hub(hub, pippin, pull, env, theirs, status, headers):
    folder = pull("--files", "all")
    hub.intercept = lambda handler: handler.reply(status, **headers)
    expected = theirs()
    assert expected == (None if "RevisionNotFound" in headers.values() else folder)
    hub.requests.clear()
    result = pippin.run("pull", NAME, env=env)
    assert (result.returncode, result.stdout) == ((0, f"{expected}\n") if expected else (1, ""))
    assert f"HTTP {status}" in result.stderr and len(hub.requests) == 1


def test_a_refusal_names_what_the_cache_lacks(hub, pull, refusal):
    folder = pull()
    (folder / "LICENSE").resolve().unlink()
    hub.intercept = lambda handler: "/resolve/" in handler.path and handler.reply(401)
    assert pull() == folder
    (folder / "tokenizer.json").resolve().unlink()
    assert "no access (HTTP 401)" in refusal()
    hub.intercept = lambda handler: handler.reply(401)
    assert "no access (HTTP 401)" in refusal() and "tokenizer.json is missing" in refusal()


def test_the_cache_serves_when_a_new_commit_is_gated(hub, pull):
    folder = pull()
    hub.publish(CHECKPOINT)
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "*" * 64}}
    assert pull() == folder


@pytest.mark.parametrize("route", ["/revision/", "model.safetensors"])
@pytest.mark.parametrize(
    ("body", "headers", "said"),
    [
        (b"{}", {"x_error_code": "Odd", "x_error_message": "Not today."}, "(HTTP 400, Odd): Not today\n"),
        (b'{"error": "Not\\ntoday"}', {}, "(HTTP 400): Not today\n"),
        (b'{"error": ["Not today"]}', {}, "(HTTP 400): Not today\n"),
        (b'{"errors": [{"message": "Not today"}]}', {}, "(HTTP 400): Not today\n"),
        (b"Not today\n", {}, "(HTTP 400): Not today\n"),
        (b"x" * 100_000, {}, "(HTTP 400): " + "x" * 400 + "\n"),
        (b"<p>Not today", {"Content_Type": "text/HTML"}, "(HTTP 400)\n"),
    ],
    ids=["header", "error", "list", "errors", "text", "long", "page"],
)
def test_the_reason_is_repeated(hub, refusal, route, body, headers, said):
    hub.intercept = lambda handler: route in handler.path and handler.reply(400, body, **headers)
    assert refusal().endswith(said)


@pytest.mark.parametrize(
    ("route", "status", "headers", "seconds"),
    [
        ("/revision/", 429, {"Retry_After": 2}, 2),
        ("/tree/", 429, {"RateLimit": '"api"; r=0; t=1', "Retry_After": 0}, 2),
        ("model.safetensors", 429, {"RateLimit": '"resolvers";r=7;t=300'}, 1),
        ("model.safetensors", 503, {"Retry_After": "soon"}, 1),
    ],
)
def test_a_busy_hub_is_waited_for(hub, pippin, env, route, status, headers, seconds):
    times = []

    def refuse_once(handler):
        times.extend([time.monotonic()] * (route in handler.path))
        return route in handler.path and len(times) == 1 and handler.reply(status, **headers)

    hub.intercept = refuse_once
    result = pippin("pull", NAME, env=env)
    assert content_of(result.stdout.strip()) == CHECKPOINT
    assert f"waiting {seconds} s" in result.stderr and times[1] - times[0] >= seconds


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "model.safetensors"])
@pytest.mark.parametrize(("wait", "requests"), [(0, 6), (10**30, 1), ("Fri, 01 Jan 2100 00:00:00 GMT", 1)])
def test_waiting_ends(hub, refusal, route, wait, requests):
    hub.intercept = lambda handler: route in handler.path and handler.reply(429, Retry_After=wait)
    error = refusal()
    assert "HTTP 429" in error and ("try again in" in error) == bool(wait)
    assert sum(route in request.path for request in hub.requests) == requests


def test_two_downloads_at_once_make_one_copy(hub, pippin, env, blobs):
    arrived, release = threading.Event(), threading.Event()
    on_weights(hub, lambda handler: arrived.set() or not release.wait(60))
    options = {"env": pippin.environment(env), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([pippin, "pull", NAME], **options) as first:
        assert arrived.wait(60)
        with subprocess.Popen([pippin, "pull", NAME], **options) as second:
            waited = any("waiting for another download" in line for line in second.stderr)
            release.set()
            folders = {run.communicate()[0].strip() for run in (first, second)}
    assert waited and first.returncode == second.returncode == 0
    assert [content_of(folder) for folder in folders] == [CHECKPOINT]
    assert len(hub.downloads("safetensors")) == 1 and len(list(blobs.iterdir())) == len(CHECKPOINT)


def test_access(hub, pull, refusal, env):
    hub.intercept = lambda handler: handler.headers["Authorization"] != "Bearer right" and handler.reply(401)
    assert "no access" in refusal() and "HF_TOKEN" in refusal()
    env["HF_HOME"].mkdir()
    (env["HF_HOME"] / "token").write_text("right\n")
    assert content_of(pull()) == CHECKPOINT
    assert content_of(pull(HF_TOKEN=" ", HF_HUB_CACHE=env["HF_HOME"] / "a")) == CHECKPOINT
    assert "no access" in refusal(HF_TOKEN="wrong", HF_HUB_CACHE=env["HF_HOME"] / "b")
    assert "control character" in refusal(HF_TOKEN="two\nlines")


def test_the_token_does_not_follow_a_redirect_elsewhere(hub, pull):
    with MockHub() as storage:
        storage.commits, storage.refs = hub.commits, hub.refs
        on_weights(hub, lambda handler: handler.reply(302, b"moved", Location=storage.url + handler.path))
        assert content_of(pull(HF_TOKEN="secret")) == CHECKPOINT
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer secret"}
    assert [request.headers["Authorization"] for request in storage.requests] == [None]


def test_redirects_end_and_stay_on_http(hub, refusal, tmp_path):
    on_weights(hub, lambda handler: handler.reply(307, Location=handler.path))
    assert "redirects" in refusal()
    (tmp_path / "local").write_bytes(WEIGHTS)
    on_weights(hub, lambda handler: handler.reply(302, Location=(tmp_path / "local").as_uri()))
    assert "not HTTPS" in refusal()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "m.mlpackage/../../x"}, "not inside"),
        ({"path": "/m.mlpackage/x"}, "not inside"),
        ({"oid": "../x"}, "no valid size and hash"),
        ({"size": -1}, "no valid size and hash"),
        ({"lfs": {"oid": "*" * 64}}, "no access"),
    ],
)
def test_a_bad_listing_writes_nothing(hub, refusal, env, change, message):
    hub.edit_entry = lambda entry: entry | change
    assert message in refusal()
    assert not env["HF_HOME"].exists()


def test_the_cache_is_where_the_variables_say(pull, tmp_path):
    assert pull(HF_HUB_CACHE=tmp_path / "a").is_relative_to(tmp_path / "a")
    assert pull(HF_HOME=None, XDG_CACHE_HOME=tmp_path).is_relative_to(tmp_path / "huggingface/hub")
    assert pull(HF_HOME=None, XDG_CACHE_HOME=None, HOME=tmp_path).is_relative_to(tmp_path / ".cache/huggingface/hub")


def test_paths_are_expanded_as_in_huggingface_hub(hub, pippin, env, tmp_path, monkeypatch):
    from huggingface_hub import constants

    pieces = ["$A", "${A}", "$A_1", "${B}", "$B", "$UNSET", "${UN$A}", "$", "${", "}", "{", "x", "é", "-", "/y", "~"]
    from_passwd = f"~{getpass.getuser()}/{os.path.relpath(tmp_path, Path(f'~{getpass.getuser()}').expanduser())}"
    starts = ["~/", "$ROOT/", "${ROOT}/", "~nobody-at-all/", "x", f"{from_passwd}/"]
    shared = env | {"HF_HOME": None, "HOME": tmp_path, "ROOT": tmp_path, "A": "a", "A_1": "", "B": "$A", "UNSET": None}
    names = ["HF_HOME", "XDG_CACHE_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH"]
    choices = random.Random(1)
    for i, (name, start) in enumerate(itertools.product(names, starts)):
        path = start + "".join(choices.choices(pieces, k=4))
        variables = shared | {"XDG_CACHE_HOME": None, name: path + "z" + str(i)}
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", pippin.environment(variables))
            expected = runpy.run_path(constants.__file__)
        token = tmp_path / expected["HF_TOKEN_PATH"]
        token.parent.mkdir(parents=True, exist_ok=True)
        token.write_text(f"token{i}")
        folder = pippin("pull", NAME, "--files", "tokenizer", env=variables, cwd=tmp_path).stdout
        assert Path(folder).parents[2] == Path(expected["HF_HUB_CACHE"]), variables[name]
        assert hub.requests[-1].headers["Authorization"] == f"Bearer token{i}", variables[name]


def test_a_cache_without_symbolic_links(hub, pull, tmp_path):
    linked = pull()
    hub.publish(CHECKPOINT | {"config.json": b"{ }"})
    plain = pull(HF_HUB_DISABLE_SYMLINKS=1)
    assert not any(path.is_symlink() for path in plain.iterdir())
    assert content_of(plain) == CHECKPOINT | {"config.json": b"{ }"} and content_of(linked) == CHECKPOINT
    assert len(hub.downloads("safetensors")) == 1


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_the_cache_is_shared_with_huggingface_hub(hub, pull, refusal, theirs, env, tmp_path, algorithm):
    from huggingface_hub import scan_cache_dir

    hub.algorithm = algorithm
    commit = hub.publish(TEXT | package("m.mlpackage"))
    ours = pull()
    assert ours == theirs(local_files_only=True) and ours.name == commit
    assert not scan_cache_dir(env["HF_HOME"] / "hub").warnings
    other = theirs(tmp_path / "other")
    hub.requests.clear()
    assert pull(name=f"{NAME}@{commit}") == ours and hub.requests == []
    assert pull(HF_HOME=tmp_path / "other") == pull(HF_HOME=tmp_path / "other", HF_HUB_OFFLINE=1) == other
    assert hub.downloads() == []
    assert all((ours / path).readlink() == (other / path).readlink() for path in content_of(other))
    hub.intercept = lambda handler: handler.path.endswith("/tokenizer.json") and handler.reply(200, b"[9]")
    assert "hash" in refusal(HF_HOME=tmp_path / "empty")
