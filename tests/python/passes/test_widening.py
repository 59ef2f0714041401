"""A function for one token gives for many at once what its plain ops give one by one, or is left as it is."""

import json

import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from support import published_models
from support.mil_programs import cut, save

VOCABULARY, WIDTH, SLOTS, SIZE = 23, 16, 70, 8
KEY_HEADS, VALUE_HEADS, KEY_SIZE, VALUE_SIZE = 2, 4, 6, 5
CHANNELS = 2 * KEY_HEADS * KEY_SIZE + VALUE_HEADS * VALUE_SIZE
FAST, EXACT = 0, 1


def weight(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / shape[-1] ** 0.5).astype(np.float32)


def project(x, rows, scale=1.0):
    return mb.linear(x=x, weight=weight(rows, x.shape[-1]) * scale)


def heads_of(x, scale):
    return mb.reshape(x=project(x, WIDTH, scale), shape=(1, -1, 1, SIZE))


def attend(x, keys, values, mask):
    keys, values = (mb.cast(x=each, dtype="fp32") for each in (keys, values))
    mixed = mb.scaled_dot_product_attention(query=heads_of(x, 1.5), key=keys, value=values, attn_mask=mask)
    return mb.add(x=x, y=mb.reshape(x=mixed, shape=x.shape))


def write_masked(folder, miss):
    def build(input_ids, position_ids, causal_mask, update_mask, kv_cache_0):
        x = mb.gather(x=weight(VOCABULARY, WIDTH) * 4, indices=input_ids)
        x = mb.add(x=x, y=mb.gather(x=weight(SLOTS, WIDTH), indices=position_ids))
        mark = mb.cast(x=mb.mul(x=update_mask, y=0.5) if miss == "half a mark" else update_mask, dtype="fp16")
        rest = mb.sub(x=np.float16(0.9 if miss == "fading" else 1), y=mark)
        content, seen = mb.read_state(input=kv_cache_0), []
        for layer, scale in enumerate([2.0, -1.0]):
            old = cut(content, 0, *((1 - layer, 2 - layer) if miss == "other layer" else (layer, layer + 1)))
            row = mb.cast(x=heads_of(x, scale), dtype="fp16")
            new = mb.add(x=mb.mul(x=old, y=rest), y=mb.mul(x=row, y=mark))
            if miss != "not stored" or not layer:
                bounds = {"begin": [layer, 0, 0, 0], "end": [layer + 1, *content.shape[1:]]}
                content = mb.slice_update(x=content, update=new, **bounds)
                content = mb.coreml_update_state(state=kv_cache_0, value=content)
            seen.append(old if miss == "read before" else new)
        x = attend(x, *seen, mb.mul(x=causal_mask, y=1.0) if miss == "own mask" else causal_mask)
        return mb.identity(x=project(mb.cumsum(x=x, axis=-1) if miss == "cumsum" else x, VOCABULARY), name="logits")

    specs = [mb.TensorSpec((1, 1), types.int32), mb.TensorSpec((1,), types.int32), mb.TensorSpec((1, 1, 1, SLOTS))]
    specs += [mb.TensorSpec((1, 1, SLOTS, 1)), mb.StateTensorSpec((2, WIDTH // SIZE, SLOTS, SIZE), types.fp16)]
    save(build, specs, folder / "model.mlpackage")


def delta_step(x, window, state, miss):
    def total(x, axis, keep=False):
        return mb.reduce_sum(x=x, axes=[axis], keep_dims=keep)

    def unit(first, epsilon):
        heads = mb.reshape(x=cut(mixed, 1, first, first + KEY_HEADS * KEY_SIZE), shape=(KEY_HEADS, 1, KEY_SIZE))
        reps = (2, 1, 1) if miss == "grouping" else (1, 2, 1)
        heads = mb.reshape(x=mb.tile(x=heads, reps=reps), shape=(1, VALUE_HEADS, KEY_SIZE))
        return mb.mul(x=heads, y=mb.rsqrt(x=mb.add(x=total(mb.square(x=heads), -1, True), y=epsilon)))

    def column(rows, scale=1.0):
        return mb.reshape(x=project(x, rows, scale), shape=(1, rows, 1))

    longer = mb.concat(values=[window, column(CHANNELS)], axis=-1)
    moved = cut(longer, 2, 1, 5)
    mixed = mb.silu(x=total(mb.mul(x=moved, y=weight(1, CHANNELS, 4)), -1))
    query = mb.mul(x=unit(0, 1e-6), y=1e-3 if miss == "scale" else KEY_SIZE**-0.5)
    key = mb.expand_dims(x=unit(KEY_HEADS * KEY_SIZE, 0.1 if miss == "epsilon" else 1e-6), axes=[-1])
    value = mb.reshape(x=cut(mixed, 1, 2 * KEY_HEADS * KEY_SIZE, CHANNELS), shape=(1, VALUE_HEADS, VALUE_SIZE))
    rate = mb.mul(x=mb.softplus(x=column(VALUE_HEADS)), y=-abs(weight(1, VALUE_HEADS, 1)))
    decayed = mb.mul(x=state, y=mb.expand_dims(x=mb.exp(x=rate), axes=[-1]))
    recalled = total(mb.mul(x=state if miss == "no decay" else decayed, y=key), -2)
    change = mb.mul(x=mb.sub(x=value, y=recalled), y=mb.sigmoid(x=column(VALUE_HEADS, -2.0)))
    updated = mb.add(x=decayed, y=mb.mul(x=key, y=mb.expand_dims(x=change, axes=[-2])))
    read = total(mb.mul(x=updated, y=mb.expand_dims(x=query, axes=[-1])), -2)
    mean = mb.reduce_mean(x=mb.square(x=read), axes=[-1], keep_dims=True)
    normed = mb.mul(x=mb.mul(x=read, y=mb.rsqrt(x=mb.add(x=mean, y=1e-4))), y=weight(VALUE_SIZE))
    gate = mb.silu(x=mb.reshape(x=project(x, VALUE_HEADS * VALUE_SIZE), shape=read.shape))
    result = project(mb.reshape(x=mb.mul(x=normed, y=gate), shape=(1, 1, -1)), WIDTH)
    return (
        mb.add(x=x, y=result),
        mb.identity(x=cut(longer, 2, 0, 4) if miss == "window" else moved, name="new_conv_state_0"),
        mb.identity(x=decayed if miss == "state" else updated, name="new_rec_state_0"),
    )


def write_hybrid(folder, miss):
    def build(hidden_in, cos, sin, causal_mask, current_pos, conv_state_0, rec_state_0, kv_cache):
        x, *states = delta_step(hidden_in, conv_state_0, rec_state_0, miss)
        x = mb.add(x=x, y=mb.concat(values=[cos, sin], axis=-1))
        slot = mb.floor_div(x=current_pos, y=2) if miss == "slot" else current_pos
        before = content = mb.read_state(input=kv_cache)
        for layer, scale in enumerate([2.0, -1.0]):
            begin = mb.concat(values=[[layer, 0], slot, [0]], axis=0)
            end = mb.concat(values=[[layer + 1, WIDTH // SIZE], mb.add(x=slot, y=1), [SIZE]], axis=0)
            row = mb.cast(x=heads_of(x, scale), dtype="fp16")
            content = mb.slice_update(x=content, update=row, begin=begin, end=end)
            content = mb.coreml_update_state(state=kv_cache, value=content)
        seen = before if miss == "read before" else content
        x = attend(x, cut(seen, 0, 0, 1), cut(seen, 0, 1, 2), causal_mask)
        return mb.identity(x=project(x, VOCABULARY), name="logits"), *states

    specs = [mb.TensorSpec(shape) for shape in [(1, 1, WIDTH), (1, 1, SIZE), (1, 1, SIZE), (1, 1, 1, SLOTS)]]
    specs += [mb.TensorSpec((1,), types.int32), mb.TensorSpec((1, CHANNELS, 4))]
    specs += [mb.TensorSpec((1, VALUE_HEADS, KEY_SIZE, VALUE_SIZE))]
    specs += [mb.StateTensorSpec((2, WIDTH // SIZE, SLOTS, SIZE), types.fp16)]
    save(build, specs, folder / "chunk_a.mlpackage")
    (weight(VOCABULARY, WIDTH) * 4).astype(np.float16).tofile(folder / "embed_weight.bin")
    (folder / "config.json").write_text(json.dumps({"head_dim": SIZE, "rope_theta": 100.0}))


@pytest.fixture
def logits(probe, tmp_path):
    def run(folder, feeds, math=EXACT, no_passes=0):
        text = "".join(f"feed 0 {' '.join(map(str, ids))}\n" for ids in feeds)
        probe("sequence")(folder, math, no_passes, 1, tmp_path / "logits", input=text)
        return np.fromfile(tmp_path / "logits", np.float32)

    return run


def generator(pippin, folder):
    return next(function for function in pippin.json("inspect", folder)["functions"] if function["decoder"])


MASKED = [None, "half a mark", "fading", "other layer", "not stored", "read before", "own mask", "cumsum"]
HYBRID = [None, "grouping", "scale", "epsilon", "no decay", "window", "state", "read before"]


@pytest.mark.parametrize(
    ("write", "miss"), [(write_masked, miss) for miss in MASKED] + [(write_hybrid, miss) for miss in HYBRID]
)
def test_only_what_means_the_same_is_widened(pippin, logits, tmp_path, write, miss):
    write(tmp_path, miss)
    function = generator(pippin, tmp_path)
    unfused = {entry["kind"] for entry in function["unfused"]}
    assert function["decoder"]["chunk"] == (1 if miss else SLOTS)
    assert "prompt_rows" in unfused if miss else not unfused
    ids = np.random.default_rng(0).integers(VOCABULARY, size=SLOTS)
    feeds = np.split(ids, [9, 10])
    # A widened function reads the newest key and value from the cache, and so rounded to fp16.
    np.testing.assert_allclose(logits(tmp_path, feeds), logits(tmp_path, feeds, no_passes=1), atol=2e-3)
    assert np.array_equal(logits(tmp_path, feeds, FAST), logits(tmp_path, ids[:, None], FAST))


def test_a_write_to_another_slot_is_not_widened(pippin, tmp_path):
    write_hybrid(tmp_path, "slot")
    assert generator(pippin, tmp_path)["decoder"]["chunk"] == 1


@pytest.mark.parametrize("layout", ["whole", "blocks"])
def test_exported_layouts_become_the_ops_of_a_checkpoint(pippin, cached, layout):
    function = generator(pippin, published_models.folder(cached, layout))
    expected = {"rms_norm": 5, "rope": 4, "cache_write": 4, "cached_attention": 2, "gated_mlp": 2}
    assert {op: function["ops_after"].get(op) for op in expected} == expected
    assert not function["unfused"] and not {"transpose", "tile", "mul", "concat"} & set(function["ops_after"])


def test_repeat_interleave_over_a_flexible_length_leaves_the_cache_in_place(pippin, cached):
    function = generator(pippin, published_models.folder(cached, "fluid"))
    assert function["ops_after"]["cached_attention"] == 2 and not function["unfused"]
