"""Other exporters' spellings fuse, near misses do not, and both give what the plain ops give."""

import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from safetensors.numpy import load_file, save_file

from support.mil_programs import cut, save

HEADS, GROUPS, ROWS, KEYS, SIZE = 6, 2, 3, 5, 8
HALF = SIZE // 2


@pytest.fixture
def report(pippin, tmp_path):
    """Builds a function of inputs with these shapes, compares it with its plain ops, and gives what `inspect` says."""

    def run(build, *shapes, state=None):
        specs = [mb.TensorSpec(shape) for shape in shapes] + ([mb.StateTensorSpec(state, types.fp16)] if state else [])
        package = tmp_path / "model.mlpackage"
        names = save(build, specs, package)
        random = np.random.default_rng(0)
        values = [random.standard_normal(shape).astype(np.float16).astype(np.float32) for shape in shapes]
        save_file(dict(zip(names, values, strict=False)), tmp_path / "in")
        results = []
        for options in [], ["--no-passes"]:
            files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
            pippin("predict", package, *files, "--math", "exact", "--threads", 1, *options)
            results += load_file(tmp_path / "out").values()
        np.testing.assert_allclose(*results, atol=1e-5, strict=True)
        (function,) = pippin.json("inspect", package)["functions"]
        return function["ops_after"], {entry["kind"] for entry in function["unfused"]}

    return run


def complex_product(a, b, cos, sin, miss):
    real = mb.sub(x=mb.mul(x=a, y=cos), y=mb.mul(x=b, y=sin))
    if miss == "angles":
        cos, sin = sin, cos
    return [real, mb.add(x=mb.mul(x=a, y=sin), y=mb.mul(x=cos, y=b))]


@pytest.mark.parametrize("miss", [None, "angles", "order"])
def test_rotation_with_each_angle_given_once(report, miss):
    def build(x, cos, sin):
        halves = [cut(x, 3, 0, HALF), cut(x, 3, HALF, SIZE)]
        return mb.concat(values=complex_product(*halves[:: -1 if miss == "order" else 1], cos, sin, miss), axis=-1)

    ops, unfused = report(build, (1, HEADS, ROWS, SIZE), *[(1, 1, ROWS, HALF)] * 2)
    assert (ops.get("rope"), unfused) == ((None, {"rope"}) if miss else (1, set()))


@pytest.mark.parametrize(
    "join, miss", [("stack", None), ("interleave", None), ("stack", "angles"), ("stack", "order"), ("concat", "apart")]
)
def test_rotation_in_adjacent_pairs(report, join, miss):
    def build(x, cos, sin):
        pairs = mb.reshape(x=x, shape=(1, ROWS, HEADS, HALF, 2))
        sides = [cut(pairs, 4, i, i + 1, squeeze=True) for i in ((1, 0) if miss == "order" else (0, 1))]
        parts = complex_product(*sides, cos, sin, miss)
        if join == "stack":
            return mb.reshape(x=mb.stack(values=parts, axis=-1), shape=x.shape)
        return mb.concat(values=parts, axis=-1, interleave=join == "interleave")

    ops, unfused = report(build, (1, ROWS, HEADS, SIZE), *[(1, ROWS, 1, HALF)] * 2)
    assert (ops.get("rope"), unfused) == ((None, {"rope"}) if miss else (1, set()))


def rotated_channels(x, first, cos, sin, shift=0, sign=-1.0):
    """The halves are cut from the whole projection, as coremltools leaves them."""
    second = mb.mul(x=cut(x, 1, first + HALF - shift, first + SIZE - shift), y=sign)
    turned = mb.concat(values=[second, cut(x, 1, first, first + HALF)], axis=1)
    return mb.add(x=mb.mul(x=cut(x, 1, first, first + SIZE), y=cos), y=mb.mul(x=turned, y=sin))


@pytest.mark.parametrize("miss", [{}, {"shift": 1}, {"sign": 1.0}], ids=str)
def test_rotation_along_the_channels(report, miss):
    def build(x, cos, sin):
        return rotated_channels(x, SIZE, cos, sin, **miss)

    ops, _ = report(build, (1, 3 * SIZE, 1, ROWS), *[(1, SIZE, 1, ROWS)] * 2)
    assert ops.get("rope") == (None if miss else 1)


@pytest.mark.parametrize(("rows", "axis", "fuses"), [(1, 1, True), (1, 2, False), (ROWS, 1, False)])
def test_a_norm_over_one_tokens_channels(report, rows, axis, fuses):
    def build(x):
        mean = mb.reduce_mean(x=mb.square(x=x), axes=[axis], keep_dims=True)
        return mb.mul(x=x, y=mb.rsqrt(x=mb.add(x=mean, y=0.1)))

    _, unfused = report(build, (1, SIZE, 1, rows))
    assert unfused == (set() if fuses else {"rms_norm"})


def attend(query, keys, values, mask, scale=0.4):
    """The keys are columns."""
    scores = mb.add(x=mb.matmul(x=mb.mul(x=query, y=scale), y=keys), y=mask)
    return mb.matmul(x=mb.softmax(x=scores, axis=-1), y=values)


@pytest.mark.parametrize("interleaved", [True, False])
def test_repeat_interleave_is_grouping_and_repeat_is_not(report, interleaved):
    def repeated(x):
        x = mb.tile(x=mb.transpose(x=x, perm=[1, 0, 2, 3]), reps=[HEADS // GROUPS, 1, 1, 1])
        if interleaved:
            x = mb.transpose(x=mb.reshape(x=x, shape=(-1, GROUPS, 1, KEYS, SIZE)), perm=[1, 0, 2, 3, 4])
        return mb.reshape(x=x, shape=(HEADS, 1, KEYS, SIZE))

    def build(q, k, v, mask):
        keys, values = mb.transpose(x=repeated(k), perm=[1, 0, 3, 2]), mb.transpose(x=repeated(v), perm=[1, 0, 2, 3])
        return attend(q, keys, values, mask)

    ops, unfused = report(build, (1, HEADS, ROWS, SIZE), *[(1, GROUPS, KEYS, SIZE)] * 2, (1, 1, ROWS, KEYS))
    assert ops["attention"] == 1
    assert (ops.get("tile"), unfused) == ((None, set()) if interleaved else (2, {"grouped_heads"}))


@pytest.mark.parametrize("miss", [None, "groups", "scale", "mask", "angles", "order"])
def test_heads_that_attend_one_by_one(report, miss):
    def build(q, k, v, mask, cos, sin):
        heads = []
        for head in range(HEADS):
            odd = miss if head == 4 else None
            group = head % GROUPS if miss == "groups" else head // (HEADS // GROUPS)
            first = (HEADS - 1 - head if miss == "order" else head) * SIZE
            query = rotated_channels(q, first, *((sin, cos) if odd == "angles" else (cos, sin)))
            mixed = attend(
                mb.transpose(x=query, perm=[0, 2, 3, 1]),
                mb.transpose(x=cut(k, 1, group * SIZE, (group + 1) * SIZE), perm=[0, 2, 1, 3]),
                mb.transpose(x=cut(v, 1, group * SIZE, (group + 1) * SIZE), perm=[0, 2, 3, 1]),
                mb.abs(x=mask) if odd == "mask" else mask,
                0.5 if odd == "scale" else 0.4,
            )
            heads.append(mb.transpose(x=mixed, perm=[0, 3, 1, 2]))
        return mb.concat(values=heads, axis=1)

    caches, angles = [(1, GROUPS * SIZE, 1, KEYS)] * 2, [(1, SIZE, 1, 1)] * 2
    ops, unfused = report(build, (1, HEADS * SIZE, 1, 1), *caches, (1, 1, 1, KEYS), *angles)
    apart = miss in ("groups", "scale", "mask")
    assert (ops["attention"], unfused) == ((HEADS, {"attention_heads"}) if apart else (1, set()))
    assert ops["rope"] == (HEADS if apart or miss == "angles" else 1)


@pytest.mark.parametrize("miss", [None, "later slots", "overwritten"])
def test_the_start_of_a_longer_cache_is_read_in_place(report, miss):
    def build(q, k, v, mask, cache):
        def store(layer, rows):
            bounds = {"begin": [layer, 0, 0, 0], "end": [layer + 1, GROUPS, KEYS, SIZE]}
            content = mb.slice_update(x=mb.read_state(input=cache), update=mb.cast(x=rows, dtype="fp16"), **bounds)
            return mb.coreml_update_state(state=cache, value=content)

        def repeated(layer):
            first = int(miss == "later slots")
            x = cut(mb.squeeze(x=cut(content, 0, layer, layer + 1), axes=[0]), 1, first, first + KEYS)
            x = mb.tile(x=mb.expand_dims(x=mb.cast(x=x, dtype="fp32"), axes=[1]), reps=[1, HEADS // GROUPS, 1, 1])
            return mb.reshape(x=x, shape=(HEADS, KEYS, SIZE))

        store(1, k)
        content = store(2, v)
        keys, values = mb.expand_dims(x=repeated(1), axes=[0]), repeated(2)
        if miss == "overwritten":
            store(2, k)
        weights = mb.softmax(x=mb.add(x=mb.matmul(x=q, y=keys, transpose_y=True), y=mask), axis=-1)
        mixed = mb.matmul(x=mb.reshape(x=weights, shape=(HEADS, ROWS, KEYS)), y=values)
        return mb.transpose(x=mb.reshape(x=mixed, shape=q.shape), perm=[0, 2, 1, 3])

    shapes = (1, HEADS, ROWS, SIZE), *[(1, GROUPS, KEYS, SIZE)] * 2, (1, 1, ROWS, KEYS)
    ops, _ = report(build, *shapes, state=(3, GROUPS, KEYS + 2, SIZE))
    assert ops["attention" if miss else "cached_attention"] == 1 and "tile" not in ops
    assert miss or ops["transpose"] == 3  # Those of the inputs; the result is token-major already.
