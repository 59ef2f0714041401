"""`validate --against` on weights that an exporter split, padded or joined."""

import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from safetensors.torch import load_file

from support import models, split_models
from support.mil_programs import cut, save
from support.validation import RUN_CHECKS, validate


def write(path, tensors, spoilt):
    """Only the weights and their depths are a Llama's."""

    def stored(*names):
        parts = [tensors[f"{name}.weight"].float().numpy().copy() for name in names]
        for name, part in zip(names, parts, strict=True):
            part[-2] *= -1 if name == spoilt else 1
        return np.concatenate(parts)

    def padded(matrix):
        return np.pad(matrix, ((0, 5), (0, 0)))

    def block(x, norm, joined, last):
        hidden = mb.linear(x=mb.mul(x=x, y=stored(norm)), weight=stored(*joined))
        return mb.linear(x=cut(hidden, 2, 0, stored(last).shape[1]), weight=stored(last))

    def build(input_ids):
        x = mb.gather(x=padded(stored("model.embed_tokens")), indices=input_ids)
        for layer in "model.layers.0.", "model.layers.1.":
            q, k, v, o = (f"{layer}self_attn.{name}_proj" for name in "qkvo")
            gate, up, down = (f"{layer}mlp.{name}_proj" for name in ("gate", "up", "down"))
            x = block(x, f"{layer}input_layernorm", [v, q, k], o)
            x = block(x, f"{layer}post_attention_layernorm", [gate, up], down)
        x = mb.mul(x=x, y=stored("model.norm"))
        head = stored("lm_head" if "lm_head.weight" in tensors else "model.embed_tokens")
        parts = [
            cut(mb.linear(x=x, weight=part), 2, 0, size)
            for part, size in [(head[:96], 96), (head[96:192], 96), (padded(head[192:]), len(head) - 192)]
        ]
        return mb.concat(values=parts, axis=-1, name="logits")

    save(build, [mb.TensorSpec((1, 4), types.int32)], path)


@pytest.mark.parametrize("spoilt", [None, "model.layers.1.self_attn.k_proj", "model.embed_tokens"])
def test_joined_split_and_padded_weights_are_compared(pippin, cached, tmp_path, spoilt):
    source = models.checkpoint(cached, "llama")
    tensors = load_file(source / "model.safetensors")
    write(tmp_path / "m.mlpackage", tensors, spoilt)
    report = validate(pippin, tmp_path / "m.mlpackage", "--against", source, "--skip", ",".join(RUN_CHECKS))
    assert report.statuses["weights"] == ("failed" if spoilt else "passed"), report.details["weights"]
    assert set(report["wrong_weights"]) == ({f"{spoilt}.weight"} if spoilt else set())
    assert report["weights_compared"] >= len(tensors)


def test_anemlls_convolutions_and_split_head_pass(pippin, cached):
    source = models.checkpoint(cached, "llama")
    report = validate(pippin, split_models.folder(cached), "--against", source, "--skip", ",".join(RUN_CHECKS))
    assert report["ok"] and report.statuses["weights"] == "passed", report.details["weights"]
