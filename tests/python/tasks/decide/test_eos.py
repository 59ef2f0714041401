"""Decisions on a Qwen3.5 backbone, against PyTorch and against themselves bit for bit."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from test_decisions import LABELLED, MATH, NOUL, TOLERANCE, choice, label_oracle, linked_copy, one, read, score

from support import decision_models as dm
from support import hybrid_models

FUNCTIONS = ["S128_C256_N32", "S256_C512_N64", "S512_C768_N96", "S512_C1024_N128", "S1024_C1024_N128"]
SMALL = "S40_C192_N16"  # The prefix is no whole chunk.


@pytest.fixture(scope="module")
def ask(probe):
    def run(model, requests, math="exact", threads=1):
        text = "".join(json.dumps(request) + "\n" for request in requests)
        lines = probe("decide")("ask", model, MATH[math], threads, input=text).stdout.split("\n")[:-1]
        assert len(lines) == len(requests)
        return [json.loads(line)["reply"] for line in lines]

    return run


@pytest.fixture(scope="module")
def eos(cached):
    return hybrid_models.eos(cached)


@pytest.fixture(scope="module")
def oracle(eos):
    return dm.Oracle(eos)


@pytest.fixture(scope="module")
def release(pippin, eos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    pippin("convert", eos, "--output", folder / "Eos.mlpackage")
    return folder


@pytest.fixture(scope="module")
def small(pippin, eos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    pippin("convert", eos, "--output", folder / "Eos.mlpackage", "--functions", SMALL)
    return folder


@pytest.fixture(scope="module")
def rebuilt(small, tmp_path_factory):
    """After coremltools has checked every op's types and rewritten the graph, so it runs as plain ops."""
    import coremltools as ct

    folder = tmp_path_factory.mktemp("rebuilt")
    functions = ct.utils.MultiFunctionDescriptor(str(small / "Eos.mlpackage"))
    functions.default_function_name = SMALL
    ct.utils.save_multifunction(functions, str(folder / "Eos.mlpackage"))
    for file in small.glob("*.json"):
        shutil.copy(file, folder)
    return folder


SHORT = {"state": "The server is down.", "questions": {"a": NOUL, "b": choice(2), "c": NOUL | {"instructions": "Why?"}}}
WORKLOAD = [SHORT, dm.many_questions(12), one(score(["none", "low", "high", "higher", "extreme"]))]


def worst_difference(oracle, requests, replies):
    return max(map(dm.largest_difference, map(oracle, requests), map(dm.probabilities, replies)))


@pytest.mark.parametrize("form", ["eos", "release"])
def test_probabilities_match_pytorch(request, ask, oracle, form):
    for math in ("exact", "fast"):
        worst = worst_difference(oracle, WORKLOAD, ask(request.getfixturevalue(form), WORKLOAD, math))
        print(f"{form}, {math}: {worst:.2g}")
        assert worst <= TOLERANCE[math]


@pytest.mark.parametrize("math", ["exact", "fast"])
@pytest.mark.parametrize("form", ["eos", "release"])
def test_company_changes_no_bit(request, ask, form, math):
    many = dm.many_questions()
    items = list(many["questions"].items())
    groups = [items, items[::-1], [("other", choice(5)), *items[30:40]], items[:1], items[37:38], items[63:]]
    requests = [many | {"questions": dict(group)} for group in groups]
    model = request.getfixturevalue(form)
    together, *others = (r["answers"] for r in ask(model, requests, math) + ask(model, requests[-1:], math, threads=3))
    assert len({answer["noul"] for answer in together.values()}) == 64
    assert all(name == "other" or answer == together[name] for other in others for name, answer in other.items())


def test_the_plain_ops_agree(ask, oracle, small, rebuilt):
    assert worst_difference(oracle, [SHORT], ask(rebuilt, [SHORT])) <= TOLERANCE["exact"]
    assert worst_difference(oracle, [SHORT], ask(small, [SHORT], "fp16")) < 0.02  # Upstream's own on a GPU.


def port_inputs(rows, prefix, s, c, n, rotated=16, theta=1e7):
    """The port's inputs for `rows` of (ids, candidates), written from its description."""
    shapes = {"valid": [s], "tail_onehot": [3, s], "lag_keep": [3, c], "lag_tail": [3, c, 3], "cont": [c]}
    out = {name: np.zeros(shape) for name, shape in shapes.items()} | {"segment": np.eye(c)}
    ids, positions, slots, start = np.zeros(s + c, np.int32), np.full(s + c, prefix), [], 0
    ids[:prefix], positions[:prefix], out["valid"][:prefix] = rows[0][0][:prefix], range(prefix), 1
    out["tail_onehot"][range(3), range(prefix - 3, prefix)] = 1
    for tokens, candidates in rows:
        for k, token in enumerate(tokens[prefix:]):
            a = start + k
            ids[s + a], positions[s + a], out["segment"][a, start:a] = token, prefix + k, 1
            out["cont"][a] = start < 64 * (a // 64)
            for lag in (1, 2, 3):
                out["lag_keep"][lag - 1, a] = k >= lag
                out["lag_tail"][lag - 1, a, min(3 + k - lag, 2)] = k < lag
        slots += [(start + at - prefix, start + len(tokens) - 1 - prefix) for at in candidates]
        start += len(tokens) - prefix
    out["seg_chunks"] = np.stack([out["segment"][m : m + 64, m : m + 64] for m in range(0, c, 64)])
    out["last_seg"] = out["seg_chunks"][:, 63]
    angles = np.tile(positions[:, None] / theta ** (np.arange(0, rotated, 2) / rotated), 2)
    out |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    indices = np.int32(slots + [(0, 0)] * (n - len(slots))).T
    whole = {"input_ids": ids[None], "cand_idx": indices[0].copy(), "query_idx": indices[1].copy()}
    return {name: np.ascontiguousarray(values, np.float16) for name, values in out.items()} | whole


@pytest.mark.parametrize("passes", [[], ["--no-passes"]])
def test_an_app_can_drive_our_package_as_it_drives_the_port(pippin, oracle, small, tmp_path, passes):
    rows = [dm.encode(oracle.tokenizer, SHORT["state"], question) for question in SHORT["questions"].values()]
    save_file(port_inputs(rows, 7, 40, 192, 16), tmp_path / "in")
    pippin("predict", small, "--math", "exact", "--input", tmp_path / "in", "--output", tmp_path / "out", *passes)
    odds = np.exp(load_file(tmp_path / "out")["logits"][:6].reshape(3, 2))
    wanted = [list(row.values()) for row in oracle(SHORT).values()]
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), wanted, atol=TOLERANCE["exact"])


def test_a_port_gets_every_input_as_described(ask, oracle, small, tmp_path):
    """Our own graph reads few of them. This package's logits are random sums over all."""
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import Function, Program, types

    request = {"state": SHORT["state"], "questions": {"a": choice(4), "b": score(["x", "y", "z"])}}
    rows = [dm.encode(oracle.tokenizer, request["state"], question) for question in request["questions"].values()]
    prefix = next(i for i, (a, b) in enumerate(zip(rows[0][0], rows[1][0], strict=False)) if a != b)
    inputs = port_inputs(rows, prefix, 40, 192, 16)
    inputs["input_ids"][inputs["input_ids"] == 0] = read(small / "coreml_config.json")["pad_token_id"]
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, 0.3 / np.linalg.norm(x.astype(float)), (16, x.size)) for name, x in inputs.items()
    }
    places = {n: mb.placeholder(x.shape, types.int32 if x.dtype == np.int32 else types.fp16) for n, x in inputs.items()}

    with Function(places, ct.target.iOS18) as function:
        total = np.zeros(16, np.float32)
        for name, x in function.inputs.items():
            flat = mb.reshape(x=mb.cast(x=x, dtype="fp32"), shape=[-1])
            total = mb.add(x=total, y=mb.linear(x=flat, weight=weights[name].astype(np.float32)))
        function.set_outputs([mb.identity(x=total, name="logits")])
    program = Program()
    program.add_function("main", function)
    options = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": ct.precision.FLOAT32}
    ct.convert(program, skip_model_load=True, **options).save(str(tmp_path / "Eos.mlpackage"))
    for name in ("coreml_config.json", "tokenizer.json"):
        shutil.copy(small / name, tmp_path)

    odds = np.exp(sum(weights[name] @ x.astype(float).ravel() for name, x in inputs.items()))
    found = dm.probabilities(ask(tmp_path, [request])[0])
    np.testing.assert_allclose(list(found["a"].values()), odds[:4] / odds[:4].sum(), atol=1e-4)
    np.testing.assert_allclose(list(found["b"].values()), odds[4:7] / odds[4:7].sum(), atol=1e-4)


def test_the_release_is_laid_out_like_the_port(pippin, release):
    config = read(release / "coreml_config.json")
    assert (config["backbone"], config["rope"]) == ("qwen3_5", {"rotary_dim": 16, "rope_theta": 1e7})
    functions = pippin.json("inspect", release)["functions"]
    assert list(config["functions"]) == FUNCTIONS and sorted(f["name"] for f in functions) == sorted(FUNCTIONS)
    for function in functions:
        assert function["unfused"] == [] and function["ops_after"]["gated_delta"] == 2


def test_validate(pippin, eos, tmp_path):
    pippin("convert", eos, "--output", tmp_path / "Eos.mlpackage", "--functions", "S128_C256_N32")
    report = pippin.json("validate", tmp_path, "--against", eos, "--threads", 1)
    assert report["ok"] and {"parity", "fp16"} <= {c["name"] for c in report["checks"] if c["status"] == "passed"}


def test_a_prefix_or_remainder_past_every_function_is_refused(ask, small):
    long_prefix, long_rest = one(NOUL, "word " * 40), one(choice(15))
    for reply in ask(small, [long_prefix, long_rest]):
        assert reply["answers"]["q"]["error"] == "max_length_exceeded"


def test_misfits_are_refused(pippin, eos, small, tmp_path):
    assert "multiple of 64" in pippin.fails(
        "convert", eos, "--output", tmp_path / "a.mlpackage", "--functions", "S8_C65_N4"
    )
    variant = read(eos / "decision_config.json")
    variant["architecture"] = variant["architecture"].replace("qwen3.5", "qwen3")
    assert "does not suit" in pippin.fails(
        "inspect", linked_copy(eos, tmp_path / "b", {"decision_config.json": variant})
    )
    config = read(small / "coreml_config.json") | {"rope": {"rotary_dim": 64}}
    wrong = linked_copy(small, tmp_path / "c", {"coreml_config.json": config})
    assert "rotary_dim" in pippin.fails("decide", wrong, input=json.dumps(SHORT))


def test_a_hybrid_chat_model(ask, cached):
    model = hybrid_models.checkpoint(cached)
    items = list(LABELLED["questions"].items())
    together, *others = ask(
        model, [LABELLED | {"questions": dict(chosen)} for chosen in (items, items[::-1], items[:1])]
    )
    assert dm.largest_difference(label_oracle(model)(LABELLED), dm.probabilities(together)) < TOLERANCE["exact"]
    assert all(answer == together["answers"][name] for other in others for name, answer in other["answers"].items())
