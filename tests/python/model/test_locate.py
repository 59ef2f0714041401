"""The command and Python make the same of a name, a package and a tokenizer."""

import json
import pickle
import shutil

import pytest

import pippin as api
from support import models
from support.mock_hub import NAME, MockHub, content_of, name_tokenizer

GREEDY = {"temperature": 0, "max_new_tokens": 8}


@pytest.fixture(scope="module")
def package(cached):
    return models.package(cached, "llama-int4")


@pytest.fixture(scope="module")
def text_files(package):
    return {name: (package.parent / name).read_bytes() for name in models.TEXT_FILES}


@pytest.fixture(scope="module")
def expected(package):
    return api.Model(package, threads=1).chat("Hello", **GREEDY).result()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as hub:
        for name, value in hub.environment(str(tmp_path / "home")).items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)
        yield hub


def under(prefix, files):
    return {f"{prefix}{path}": content for path, content in files.items()}


def command_tokens(pippin, *args):
    return pippin.json("run", *args, "Hello", "--temperature", 0, "--max-new-tokens", 8, "--threads", 1)["tokens"]


def test_a_named_tokenizer_joins_the_open_model(hub, package, text_files, expected, tmp_path, monkeypatch):
    alone = shutil.copytree(package, tmp_path / "alone.mlpackage")
    name_tokenizer(alone, NAME)
    library, opens = api._library.library(), []
    real = library.pippin_model_open
    monkeypatch.setattr(library, "pippin_model_open", lambda *args: opens.append(args) or real(*args))

    model = api.Model(alone, threads=1)
    model.prepare()
    assert model.generate(expected.prompt_tokens, text=False, **GREEDY).result().tokens == expected.tokens
    assert hub.requests == []
    with pytest.raises(api.FileError, match=f"alone.mlpackage has no tokenizer.json.*{NAME}"):
        model.tokenize("Hello")

    stop = expected.tokens[-1]
    hub.publish(text_files | {"generation_config.json": json.dumps({"eos_token_id": stop}).encode()})
    assert model.chat("Hello", **GREEDY).result().tokens == expected.tokens[: expected.tokens.index(stop)]
    assert hub.refs[NAME]["main"] in model.inspect()["tokenizer"]
    assert len(opens) == 1
    with pytest.raises(api.ArgumentError, match="has a tokenizer already"):
        api._library.call("model_set_tokenizer", model._open().handle, bytes(tmp_path))


@pytest.mark.parametrize("text_prefix", ["", "coreml/"])
def test_a_package_in_a_subfolder_of_a_repository(hub, pippin, package, text_files, expected, text_prefix):
    hub.publish(under("coreml/m.mlpackage/", content_of(package)) | under(text_prefix, text_files))
    assert pippin.json("tokenize", NAME, input="Hi") == pippin.json("tokenize", package, input="Hi")
    assert not hub.downloads(".bin")
    model = api.Model(NAME, threads=1)
    for each in (model, pickle.loads(pickle.dumps(model)), api.Model(model.path, tokenizer=NAME, threads=1)):
        assert each.chat("Hello", **GREEDY).result().tokens == expected.tokens
    assert command_tokens(pippin, NAME) == expected.tokens


def test_a_package_of_a_local_folder(hub, pippin, package, text_files, expected, tmp_path, monkeypatch):
    folder = tmp_path / NAME
    for path in ("m-int8.mlpackage", "m-fp16.mlpackage", "old/m-int8.mlpackage", "old/m-lut4.mlpackage"):
        shutil.copytree(package, folder / path)
    for name, content in text_files.items():
        (folder / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    for name, path in [
        ("int8", "m-int8.mlpackage"),
        ("./m-fp16.mlpackage/", "m-fp16.mlpackage"),
        ("old/m-int8.mlpackage", "old/m-int8.mlpackage"),
        ("lut4", "old/m-lut4.mlpackage"),
    ]:
        assert api.Model(NAME, package=name, threads=1).path == str(folder / path)
        assert pippin.json("inspect", NAME, "--package", name)["path"] == f"{NAME}/{path}"
    assert command_tokens(pippin, NAME, "--package", "lut4") == expected.tokens
    pickled = pickle.dumps(api.Model(NAME, package="lut4", threads=1))
    monkeypatch.chdir(folder)
    assert pickle.loads(pickled).chat("Hello", **GREEDY).result().tokens == expected.tokens
    with pytest.raises(api.FileError, match="more than one"):
        api.Model(folder, package="m-")
    with pytest.raises(api.FileError, match="matches no package.*old/m-lut4"):
        api.Model(folder, package="int2")
    assert hub.requests == []


def test_what_is_no_hub_name_is_never_sent(hub, pippin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "owner").mkdir()
    (tmp_path / NAME).symlink_to("unmounted")
    for name in (NAME, "a/m.mlpackage", "a/b/c", "a--b/c", "model"):
        assert "No such file" in pippin.fails("inspect", name)
        with pytest.raises(api.FileError, match="No such file"):
            api.Model(name)
    with pytest.raises(api.FileError, match="No such file"):
        api.Model(type(tmp_path)("a/b"))
    assert hub.requests == []


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (f"models--some-one--tiny/snapshots/{'ab' * 32}/coreml", "some-one/tiny"),
        (f"models--old/snapshots/{'ab' * 20}", "old"),
        ("models--of--mine/tiny", "m.mlpackage"),
    ],
)
def test_a_path_in_the_cache_names_its_repository(package, tmp_path, path, name):
    shutil.copytree(package, tmp_path / path / "m.mlpackage")
    model = api.Model(tmp_path / path, tokenizer=package.parent, threads=1)
    assert model.system_one("Hi", {"q": {"type": "noul", "instructions": "Yes?"}})["model"] == name


def test_no_argument_is_taken_for_the_default(package):
    model = api.Model(package, threads=1)
    with pytest.raises(api.ArgumentError, match="temperature is 0"):
        model.system_one("Hi", {}, temperature=0)
    for name in ("temperature", "top_p", "min_p", "repetition_penalty"):
        with pytest.raises(api.ArgumentError, match=f"{name} is -1"):
            model.generate("Hi", **{name: -1})
    with pytest.raises(api.ArgumentError, match="files is 'weights'"):
        api.pull(NAME, files="weights")
