"""Each limit of docs/reference/limits.md, tried just past its value, with 1 GB of memory and 5 seconds of CPU."""

import json
import resource
import shutil
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import raw_packages as raw
from support import serving, small_checkpoints
from support.mock_hub import NAME, MockHub

pytestmark = pytest.mark.quick
MIB = 1 << 20


def cap(address_space):
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    if sys.platform == "linux":  # macOS does not enforce it.
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))


@pytest.fixture
def refused(pippin):
    """Checks that a command fails in an orderly way under the caps, with `message`."""

    def check(message, *args, input=b"", env=None, address_space=10**9):
        command = [pippin.path, *map(str, args)]
        result = subprocess.run(
            command,
            input=input,
            env=pippin.environment(env),
            capture_output=True,
            preexec_fn=lambda: cap(address_space),
        )
        said = (result.stderr + result.stdout[-4000:]).decode(errors="replace")
        assert result.returncode in (1, 2) and message in said, f"status {result.returncode}: {said}"

    return check


@pytest.fixture
def model(tmp_path):
    return small_checkpoints.language_model(tmp_path / "model")


def change(path, **members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


def sparse(path, size, start=b""):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def each(count, make):
    return b"".join(make(f"n{i}") for i in range(count))


X, Y = raw.feature(1, "x"), raw.feature(10, "y")
PACKAGES = {
    "functions": ("1024", lambda: {"description": each(1025, lambda name: raw.field(20, raw.field(1, name)))}),
    "inputs": ("4096", lambda: {"description": each(4097, lambda name: raw.feature(1, name)) + Y}),
    "outputs": ("4096", lambda: {"description": X + each(4097, lambda name: raw.feature(10, name))}),
    "states": ("4096", lambda: {"description": X + Y + each(4097, lambda name: raw.feature(13, name))}),
    "metadata": (
        "4096",
        lambda: {"description": X + Y + raw.field(100, each(4097, lambda name: raw.entry(100, name, "")))},
    ),
    "shapes": (
        "128",
        lambda: {"description": raw.feature(1, "x", extra=raw.field(21, raw.field(1, raw.field(1, 1)) * 129)) + Y},
    ),
    "operations": ("more than 4194304 operations", lambda: {"operations": raw.field(3, b"") * (2**22 + 1)}),
    "arguments": (
        "more than 65536",
        lambda: {"operations": raw.operation("concat", "y", values=raw.named("x") * 65537)},
    ),
    "rank": ("limit", lambda: {"shape": [1] * 9}),
    "elements": ("too large", lambda: {"shape": [2**18, 2**18 + 1]}),
}


@pytest.mark.parametrize("name", PACKAGES)
def test_packages(refused, tmp_path, name):
    message, parts = PACKAGES[name]
    refused(message, "inspect", raw.write(tmp_path, **parts()))


def test_a_package_may_not_name_a_composite(refused, tmp_path):
    package = raw.write(tmp_path, raw.operation("rope", "y", x=raw.named("x"), cos=raw.named("x"), sin=raw.named("x")))
    refused("no Core ML operation", "inspect", package)


@pytest.mark.parametrize(
    ("message", "axes", "size"),
    [("more than 64", "[" * 65, 0), ("more than 1024", "1" * 1025, 0), (f"limit is {2**30}", "", 2**30 + 1)],
    ids=["nesting", "word", "size"],
)
def test_mil_text(refused, tmp_path, message, axes, size):
    folder = shutil.copytree(raw.TINY.with_suffix(".mlmodelc"), tmp_path / "m.mlmodelc")
    text = (folder / "model.mil").read_bytes().replace(b"[-2]", axes.encode())
    sparse(folder / "model.mil", size or len(text), text)
    refused(message, "inspect", folder, address_space=10**9 + size)  # The file is mapped, but not read.


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("1048576", "#" * (MIB + 1)),
        ("more than 64", "[" * 65),
        ("to 99", "model_info: {parameters: {num_chunks: 100}}"),
    ],
    ids=["size", "nesting", "chunks"],
)
def test_split_models(refused, tmp_path, message, text):
    (tmp_path / "meta.yaml").write_text(text)
    refused(message, "inspect", tmp_path)


def test_inputs_of_a_split_model(refused, tmp_path):
    names = ["x", *(f"n{i}" for i in range(2048))]
    features = b"".join(raw.feature(1, name) for name in names)
    package = raw.write(tmp_path, description=features + raw.feature(10, "y", ()), inputs=names)
    for part in "ab":
        shutil.copytree(package, tmp_path / f"split/chunk_{part}.mlpackage")
    (tmp_path / "split/head_meta.json").touch()
    refused("more than 4096 inputs and states", "inspect", tmp_path / "split")


def test_entries_of_a_zipped_part(refused, tmp_path):
    (tmp_path / "head_meta.json").touch()
    with zipfile.ZipFile(tmp_path / "chunk_a.mlmodelc.zip", "w") as archive:
        for i in range(8193):
            archive.writestr(str(i), "")
    refused("more than 8192 entries", "inspect", tmp_path)


def test_weight_files(refused, tmp_path):
    package = raw.write(tmp_path, raw.operation("concat", "y", values=each(4097, raw.stored)))
    for i in range(4097):
        raw.write_weight_file(package / f"Data/com.apple.CoreML/n{i}")
    refused("more than 4096 weight files", "inspect", package)


def predict(folder, package, shape=(1,)):
    save_file({"x": np.ones(shape, np.float32)}, folder / "in")
    return "predict", package, "--input", folder / "in", "--output", folder / "out", "--threads", 1


@pytest.mark.parametrize("offset", [2**31, 2**32 + 64])
def test_an_offset_past_32_bits_is_no_limit(pippin, tmp_path, offset):
    package = raw.write(tmp_path, raw.operation("add", "y", x=raw.named("x"), y=raw.stored("far", offset)))
    raw.write_weight_file(package / "Data/com.apple.CoreML/far", 41, offset)
    pippin(*predict(tmp_path, package))
    assert load_file(tmp_path / "out")["y"] == [42]


def test_nested_blocks(refused, tmp_path):
    operations = b""
    for depth in range(17):
        operations = raw.operation(
            "cond", f"n{depth}", (1,), [raw.field(2, "x") + operations, raw.field(2, "x")], pred=raw.named("x")
        )
    refused("more than 16 deep", "inspect", raw.write(tmp_path, operations))


def test_loop_turns(refused, tmp_path):
    yes = raw.operation("equal", "yes", (1,), (), raw.BOOL, x=raw.named("x"), y=raw.named("x"))
    blocks = [raw.declared(1, "a") + raw.field(2, "yes"), raw.declared(1, "b") + raw.field(2, "b")]
    package = raw.write(tmp_path, yes + raw.operation("while_loop", "y", (1,), blocks, loop_vars=raw.named("x")))
    refused("4194304 turns", *predict(tmp_path, package))


def predict_tiled(folder, rows, columns):
    package = raw.write(
        folder,
        raw.operation("tile", "y", (rows, columns), x=raw.named("x"), reps=raw.integers(rows, columns)),
        shape=(1, 1),
    )
    return predict(folder, package, (1, 1))


def test_tensor_bytes(refused, tmp_path):
    refused("PIPPIN_MAX_TENSOR_BYTES", *predict_tiled(tmp_path, 2**17, 2**17 + 1))


def test_tensor_bytes_may_be_set(pippin, refused, tmp_path):
    command = predict_tiled(tmp_path, 1000, 1000)
    refused("limit of 3999999", *command, env={"PIPPIN_MAX_TENSOR_BYTES": 3_999_999})
    pippin(*command, env={"PIPPIN_MAX_TENSOR_BYTES": 4_100_000})


def test_folded_constants_count_as_tensor_bytes(refused, tmp_path):
    fills = b"".join(raw.operation("fill", f"n{i}", (9999 + i,), shape=raw.integers(9999 + i)) for i in range(30))
    package = raw.write(
        tmp_path, fills + raw.operation("concat", "y", values=each(30, raw.named), axis=raw.integers(0))
    )
    refused("limit of 1000000", "inspect", package, env={"PIPPIN_MAX_TENSOR_BYTES": 10**6})


@pytest.mark.parametrize(
    ("key", "limit"),
    [("num_hidden_layers", 1024), ("num_attention_heads", 4096), ("head_dim", 4096)]
    + [(key, 2**24) for key in ("vocab_size", "hidden_size", "intermediate_size")],
)
def test_configs(refused, model, key, limit):
    change(model / "config.json", **{key: limit + 1})
    refused(f"to {limit}", "inspect", model)


def test_json_depth(refused, model):
    (model / "config.json").write_text("[" * 129 + "]" * 129)
    refused("128", "inspect", model)


def test_safetensors_header(refused, model):
    sparse(model / "model.safetensors", 101 * MIB, struct.pack("<Q", 100 * MIB + 1) + b"{")
    refused(str(100 * MIB), "inspect", model)


def test_shards(refused, model):
    weights = {f"w{i}": f"{i}.safetensors" for i in range(4097)}
    for name, file in weights.items():
        save_file({name: np.ones(1, np.float32)}, model / file)
    (model / "model.safetensors").unlink()
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weights}))
    refused("more than 4096 shards", "inspect", model)


def test_stop_ids(refused, model):
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(257))}))
    refused("more than 256 stop ids", "run", model, "x", "--threads", 1)


@pytest.mark.parametrize(
    ("message", "args"),
    [
        ("1048576", ["run", "x", "--context", 2**20 + 1]),
        ("256", ["run", "x", "--threads", 257]),
        ("32", ["run", "x", "--draft", "lookup", "--draft-block", 33]),
        ("limit is 1024", ["run", "x", "--threads", 1, *["--stop=x"] * 1025]),
        ("limit is 65536", ["run", "x", "--threads", 1, "--stop", "x" * 65537]),
        ("8192", ["convert", "--stateless", "--max-context-length", 8193]),
        ("4194304", ["convert", "--calibrate", "self", "--calibration-tokens", 2**22 + 1, "--threads", 1]),
        ("16777216", ["validate", "--tokens", 2**24 + 1]),
        ("to 1000", ["bench", "--repeats", 1001]),
    ],
)
def test_options(refused, model, message, args):
    change(model / "config.json", max_position_embeddings=2**21)
    output = ["--output", model.parent / "out/m.mlpackage"] if args[0] == "convert" else []
    refused(message, args[0], model, *args[1:], *output)


def test_the_server(pippin, refused, model):
    refused("to 64", "serve", model, "--port", 0, "--parallel", 65)
    refused("unexpected argument", "serve", *[model] * 65, "--port", 0)
    with serving.Server(pippin, model) as server:
        for stop, message in [(["x"] * 257, "256"), ("x" * 4097, "4096")]:
            assert (
                message in server.json(serving.COMPLETE, {"prompt": "x", "stop": stop}, status=400)["error"]["message"]
            )
        assert "JSON values" in server.json(serving.COMPLETE, {"prompt": [0] * 2**20}, status=400)["error"]["message"]


def test_packages_in_a_folder(refused, tmp_path):
    for i in range(257):
        (tmp_path / f"{i}.mlpackage").mkdir()
    refused("more than 256 packages", "validate", tmp_path)


@pytest.mark.parametrize(("depth", "files"), [(7, 1), (0, 2**16)], ids=["levels", "entries"])
def test_files_in_a_package(refused, tmp_path, depth, files):
    folder = raw.write(tmp_path).joinpath("Data", *["d"] * depth)
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(files):
        (folder / str(i)).touch()
    (tmp_path / "coreml_artifacts.json").write_text('{"files": []}')
    refused("more than 65536 entries, or 8 levels", "validate", tmp_path, "--threads", 1)


def test_weights_to_compare(refused, model, tmp_path):
    count = 2**14 + 1
    sums = b"".join(raw.operation("add", f"n{i}", (2,), x=raw.named("x"), y=raw.floats(i, 1)) for i in range(count))
    joined = raw.operation("concat", "y", (2 * count,), values=each(count, raw.named), axis=raw.integers(0))
    package = raw.write(tmp_path, sums + joined, shape=(2,))
    refused("more than 16384 weights", "validate", package, "--against", model, "--threads", 1)


@pytest.mark.parametrize(
    ("message", "config", "args"),
    [
        ("64 layers", {"num_hidden_layers": 65}, []),
        ("64", {"num_target_layers": 99, "dflash_config": {"target_layer_ids": list(range(65))}}, []),
        ("32", {}, ["--block-size", 33]),
        ("131072", {}, ["--sink", 1, "--window", 2**17]),
    ],
)
def test_drafters(refused, tmp_path, message, config, args):
    drafter = small_checkpoints.drafter(tmp_path / "drafter")
    change(drafter / "config.json", **config)
    refused(message, "convert", drafter, "--output", tmp_path / "out/bundle", "--threads", 1, *args)


def bpe(**vocabulary):
    return {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}, "added_tokens": []}


def steps(*given):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*given, {"type": "ByteLevel", "use_regex": False}]}}


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


WRAPPING = {
    "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"s": {"ids": [1] * 1025}},
}
TOKENIZERS = {
    "ids": ("2097150", bpe(a=2097151)),
    "token": ("65535", bpe(**{"a" * 65536: 0})),
    "steps": ("more than 16 steps", steps(*[split("a")] * 17)),
    "pattern": ("limit is 32768", steps(split("a" * 32769))),
    "search": ("too much work", steps(split("(a+)+$"))),
    "wrapping": ("more than 1024", {"post_processor": {"type": "TemplateProcessing", **WRAPPING}}),
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokenizers(refused, model, name):
    message, members = TOKENIZERS[name]
    change(model / "tokenizer.json", **members)
    refused(message, "tokenize", model, input=b"a" * 64 + b"!")


def test_merges(refused, model):
    change(model / "tokenizer.json", model=bpe(a=0, aa=1)["model"] | {"merges": ["a a"] * (2**22 + 1)})
    refused("limit is 4194304", "tokenize", model, input=b"a")


def test_a_file_that_is_read_whole(refused, model):
    refused(
        f"longer than {256 * MIB}",
        "tokenize",
        model,
        "--messages",
        sparse(model / "messages.json", 256 * MIB + 1, b"[{}]"),
    )


TEMPLATES = {
    "size": ("limit is 1048576", "x" * (MIB + 1)),
    "depth": ("512 levels", "{% if 1 %}" * 513 + "{% endif %}" * 513),
    "steps": ("100000000 steps", "{% set r = range(5774) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
    "memory": (
        "512 MiB",
        "{% set s = 'x' * 1024 * 16384 %}" + "".join(f"{{% set s{i} = s + 'y' %}}" for i in range(32)),
    ),
    "text": ("32 MiB", "{{ 'x' * (2**25 + 1) }}"),
    "range": ("100000 items", "{{ range(100001) }}"),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(refused, model, name):
    message, template = TEMPLATES[name]
    change(model / "tokenizer_config.json", chat_template=template)
    refused(message, "tokenize", model, "--messages", "-", input=b'[{"role": "user", "content": "x"}]')


def request(state="x", count=1, **question):
    question = {"type": "noul", "instructions": "?"} | question
    return json.dumps({"state": state, "questions": {str(i): question for i in range(count)}}).encode()


REQUESTS = {
    "questions": ("limit is 16384", lambda: request(count=16385)),
    "options": ("255", lambda: request(type="choice", criteria=dict.fromkeys(range(256)))),
    "levels": ("255", lambda: request(type="score", criteria=["a"] * 256)),
    "tokens": ("8192", lambda: request("x" * 8193)),
    "row bytes": ("16 MiB", lambda: request("x" * 16 * MIB)),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_requests(refused, tmp_path, name):
    message, make = REQUESTS[name]
    refused(message, "decide", small_checkpoints.decision_model(tmp_path), "--threads", 1, input=make())


@pytest.mark.parametrize(
    ("message", "functions"),
    [("2 to 4096 options", ["L64_N4097"]), ("more than 64 functions", [f"L{8 + i}_N2" for i in range(65)])],
    ids=["slots", "functions"],
)
def test_decision_functions(refused, tmp_path, message, functions):
    source, package = small_checkpoints.decision_model(tmp_path / "source"), tmp_path / "out/m.mlpackage"
    refused(message, "convert", source, "--output", package, "--functions", ",".join(functions), "--threads", 1)


def test_hashed_files(refused, tmp_path):
    model = small_checkpoints.decision_model(tmp_path)
    change(model / "MODEL_MANIFEST.json", files_sha256=dict.fromkeys(range(8193), "0" * 64))
    refused("at most 8192 files", "decide", model, "--threads", 1, input=request())


def redirect_eleven_times(handler):
    return len(handler.server.requests) <= 11 and handler.reply(307, Location=handler.path)


@pytest.mark.parametrize(
    ("message", "files", "intercept"),
    [
        ("more than 200 pages", 201, lambda handler: False),
        ("more than 10 redirects", 1, redirect_eleven_times),
        (f"longer than {64 * MIB}", 1, lambda handler: handler.reply(200, b" " * (64 * MIB + 1))),
    ],
    ids=["pages", "redirects", "reply"],
)
def test_hubs(refused, tmp_path, message, files, intercept):
    with MockHub() as hub:
        hub.publish({f"{i}.txt": b"" for i in range(files)})
        hub.page_size, hub.intercept = 1, intercept
        refused(message, "pull", NAME, env=hub.environment(tmp_path))


@pytest.mark.parametrize(
    ("message", "start", "repeated", "count"),
    [("16384", b"state", b",x", 16384), ("line 2", b'state\n"', b"\n", 2**20 + 1)],
    ids=["columns", "row lines"],
)
def test_tables(refused, tmp_path, message, start, repeated, count):
    (tmp_path / "q.json").write_text('{"q": {"type": "noul", "instructions": "?"}}')
    options = ["--questions", tmp_path / "q.json", "--threads", 1, "--delimiter", ",", "--header-line", 1]
    refused(
        message, "decide", small_checkpoints.decision_model(tmp_path), *options, input=start + repeated * count + b'"\n'
    )
