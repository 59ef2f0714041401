"""The tiny Llama, written for the Neural Engine and split by coremltools into ANEMLL's layout.

Projections are 1x1 convolutions, a norm is layer_norm over x and -x, softmax is spelled out, and one state holds every
layer's keys and values.
"""

import shutil

import numpy as np

from support import models

CONTEXT, BATCH, CHUNKS, HEAD_PARTS = 64, 8, 2, 11  # More than nine parts, so that their order is not the alphabet's.
META = f"""\
model_info:
  name: anemll-tiny-ctx{CONTEXT}
  description: |
    A model for tests
    ffn: this line is no key
  parameters:
    context_length: {CONTEXT}
    batch_size: {BATCH}
    lut_embeddings: none
    lut_ffn: none
    lut_lmhead: none
    num_chunks: {CHUNKS}
    model_prefix: llama
    embeddings: llama_embeddings.mlmodelc
    lm_head: llama_lm_head.mlmodelc
    ffn: llama_FFN_PF.mlmodelc
    split_lm_head: {HEAD_PARTS}
"""


def chunk_module(lm, index, rows):
    import torch
    from torch.nn import functional

    config = lm.config
    heads, groups, size, hidden = (
        config.num_attention_heads,
        config.num_key_value_heads,
        config.head_dim,
        config.hidden_size,
    )
    layers = config.num_hidden_layers
    cos, sin = lm.model.rotary_emb(torch.zeros(1), torch.arange(CONTEXT)[None])

    def norm(x, module):
        doubled = functional.layer_norm(torch.cat([x, -x], -1), (2 * hidden,), eps=config.rms_norm_eps)
        return doubled[..., :hidden] * module.weight

    def convolve(x, linear):
        return functional.conv2d(x, linear.weight[:, :, None, None])

    def split_heads(x, count):
        return x.view(1, count, 1, size) if rows == 1 else x.view(1, count, size, rows).permute(0, 1, 3, 2)

    def rotate(x, cos, sin):
        return x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    def repeat(cache):
        return cache.squeeze(0).unsqueeze(1).repeat(1, heads // groups, 1, 1).view(1, -1, CONTEXT, size)

    def softmax(x):
        weights = torch.exp(x - torch.max(x, -1, keepdim=True)[0])
        return weights / torch.sum(weights, -1, keepdim=True)

    class Chunk(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = lm
            self.register_buffer("model_model_kv_cache_0", torch.zeros(2 * layers, groups, CONTEXT, size))

        def attend(self, x, number, rotation, mask, at):
            attention, cache = lm.model.layers[number].self_attn, self.model_model_kv_cache_0
            x = x.permute(0, 2, 1).unsqueeze(2)
            query = rotate(split_heads(convolve(x, attention.q_proj), heads), *rotation)
            key = rotate(split_heads(convolve(x, attention.k_proj), groups), *rotation)
            keys, values = slice(number, number + 1), slice(layers + number, layers + number + 1)
            cache[keys, :, at : at + rows] = key
            cache[values, :, at : at + rows] = split_heads(convolve(x, attention.v_proj), groups)
            scores = query @ repeat(cache[keys]).transpose(-1, -2) * size**-0.5 + mask
            mixed = softmax(scores) @ repeat(cache[values])
            return attention.o_proj(mixed.transpose(1, 2).reshape(1, rows, -1))

        def forward(self, x, positions, mask, at):
            rotation = [table[:, positions].view(1, rows, 1, size).transpose(1, 2) for table in (cos, sin)]
            for number in range(index * layers // CHUNKS, (index + 1) * layers // CHUNKS):
                layer = lm.model.layers[number]
                x = x + self.attend(norm(x, layer.input_layernorm), number, rotation, mask, at)
                y = norm(x, layer.post_attention_layernorm).permute(0, 2, 1).unsqueeze(2)
                y = functional.silu(convolve(y, layer.mlp.gate_proj)) * convolve(y, layer.mlp.up_proj)
                x = x + convolve(y, layer.mlp.down_proj).squeeze(2).permute(0, 2, 1)
            if index < CHUNKS - 1:
                return x
            return norm(x, lm.model.norm) if rows == 1 else x[:, :1]

    return Chunk()


def write(checkpoint, target):
    import coremltools as ct
    import torch

    lm = models.load_oracle(checkpoint).requires_grad_(False)
    hidden = lm.config.hidden_size

    def convert(module, inputs, outputs, path, states=None):
        examples = [torch.from_numpy(np.zeros(each.shape.default, each.dtype_name)) for each in inputs]
        ct.convert(
            torch.jit.trace(module.eval(), examples, check_trace=False),
            inputs=inputs,
            outputs=[ct.TensorType(name, dtype=np.float16) for name in outputs],
            states=states,
            minimum_deployment_target=ct.target.iOS18,
            skip_model_load=True,
        ).save(str(path))

    def feature(name, shape, dtype):
        described = ct.TensorType(name, shape, dtype)
        described.dtype_name = "int32" if dtype is np.int32 else "float32"
        return described

    ids = feature("input_ids", ct.EnumeratedShapes([[1, 1], [1, BATCH]]), np.int32)
    convert(lm.model.embed_tokens, [ids], ["hidden_states"], target / "llama_embeddings.mlpackage")

    class Head(torch.nn.Module):
        def forward(self, x):
            x = x.permute(0, 2, 1).unsqueeze(2)
            parts = [torch.nn.functional.conv2d(x, part) for part in head_parts]
            return tuple(part.squeeze(2).transpose(1, 2) for part in parts)

    head_parts = [part[:, :, None, None].clone() for part in lm.lm_head.weight.tensor_split(HEAD_PARTS)]
    names = [f"logits{number + 1}" for number in range(HEAD_PARTS)]
    convert(Head(), [feature("hidden_states", (1, 1, hidden), np.float16)], names, target / "llama_lm_head.mlpackage")

    for index in range(CHUNKS):
        functions = ct.utils.MultiFunctionDescriptor()
        for name, rows in {"infer": 1, "prefill": BATCH}.items():
            module, path = chunk_module(lm, index, rows), target / "parts" / f"{name}{index}.mlpackage"
            inputs = [
                feature("hidden_states", (1, rows, hidden), np.float16),
                feature("position_ids", (rows,), np.int32),
                feature("causal_mask", (1, 1, rows, CONTEXT), np.float16),
                feature("current_pos", (1,), np.int32),
            ]
            cache = ct.TensorType(shape=module.model_model_kv_cache_0.shape, dtype=np.float16)
            path.parent.mkdir(exist_ok=True)
            convert(module, inputs, ["output_hidden_states"], path, [ct.StateType(cache, "model_model_kv_cache_0")])
            functions.add_function(str(path), "main", name)
        functions.default_function_name = "infer"
        ct.utils.save_multifunction(
            functions, str(target / f"llama_FFN_PF_chunk_{index + 1:02}of{CHUNKS:02}.mlpackage")
        )
    shutil.rmtree(target / "parts")
    (target / "meta.yaml").write_text(META)
    for file in checkpoint.glob("*.json"):
        shutil.copy(file, target)


def folder(cached):
    checkpoint = models.checkpoint(cached, "llama")
    return cached("split-llama-1", lambda target: write(checkpoint, target))
