"""The tiny Llama in other publishers' layouts, converted by coremltools: their ports, files and ways of caching."""

import json
import shutil

import numpy as np

from support import models, split_models
from support.split_models import BATCH, CONTEXT

SLICES = 11  # Of a head. More than ten, so that their order is not the alphabet's.
WHOLE_META = "model_info:\n  model_type: monolithic\n  parameters:\n    monolithic_model: m_monolithic_full.mlmodelc\n"


class Exporter:
    def __init__(self, checkpoint, context=CONTEXT):
        import torch

        self.torch, self.context = torch, context
        self.lm = models.load_oracle(checkpoint).requires_grad_(False)
        config = self.lm.config
        self.hidden, self.size = config.hidden_size, config.head_dim
        self.heads, self.groups = config.num_attention_heads, config.num_key_value_heads
        self.layers = list(self.lm.model.layers)
        self.cos, self.sin = (x[0] for x in self.lm.model.rotary_emb(torch.zeros(1), torch.arange(self.context)[None]))
        self.slices = [part.clone() for part in self.lm.lm_head.weight.tensor_split(SLICES)]

    def convert(self, path, forward, inputs, outputs, states=None, floats=np.float16):
        """`forward(module, *inputs)` finds the states on the module. Inputs named for ids or positions are integers."""
        import coremltools as ct

        torch = self.torch
        module = type("Part", (torch.nn.Module,), {"forward": forward})()
        module.lm = self.lm
        for name, shape in (states or {}).items():
            module.register_buffer(name, torch.zeros(shape))
        whole = {name: name.lower().endswith(("ids", "_pos")) for name in inputs}
        features = [ct.TensorType(name, shape, np.int32 if whole[name] else floats) for name, shape in inputs.items()]
        examples = [torch.zeros(x.shape.default, dtype=torch.int32 if whole[x.name] else None) for x in features]
        ct.convert(
            torch.jit.trace(module.eval(), examples, check_trace=False),
            inputs=features,
            outputs=[ct.TensorType(name) for name in outputs],
            states=[ct.StateType(ct.TensorType(shape=s, dtype=np.float16), n) for n, s in (states or {}).items()],
            minimum_deployment_target=ct.target.iOS18,
            skip_model_load=True,
        ).save(f"{path}.mlpackage")

    def rotate(self, x, cos, sin, axis=-1):
        low, high = x.chunk(2, axis)
        return x * cos + self.torch.cat([-high, low], axis) * sin

    def layer(self, layer, x, cos, sin, mask, remember):
        """`remember(which, rows)` stores keys (0) or values (1), and gives all that attention sees."""
        attention, y = layer.self_attn, layer.input_layernorm(x)

        def project(linear, count):
            return linear(y).view(1, -1, count, self.size).transpose(1, 2)

        query = self.rotate(project(attention.q_proj, self.heads), cos, sin)
        keys = remember(0, self.rotate(project(attention.k_proj, self.groups), cos, sin))
        values = remember(1, project(attention.v_proj, self.groups))
        keys, values = (each.repeat_interleave(self.heads // self.groups, 1) for each in (keys, values))
        mixed = (query @ keys.transpose(-1, -2) * self.size**-0.5 + mask).softmax(-1) @ values
        x = x + attention.o_proj(mixed.transpose(1, 2).reshape(1, -1, self.heads * self.size))
        return x + layer.mlp(layer.post_attention_layernorm(x))

    def logits(self, x):
        return self.lm.lm_head(self.lm.model.norm(x))

    def whole(self, folder):
        count = len(self.layers)

        def forward(module, ids, position, mask, update):
            x, cache = self.lm.model.embed_tokens(ids), module.kv_cache_0
            for number, layer in enumerate(self.layers):

                def remember(which, row, number=number):
                    at = which * count + number
                    rows = cache[at : at + 1] * (1 - update) + row * update
                    cache[at : at + 1] = rows
                    return rows

                x = self.layer(layer, x, self.cos[position], self.sin[position], mask, remember)
            logits = self.logits(x)[0]
            token = logits.argmax(-1)
            return token, logits.gather(-1, token[:, None])[:, 0]

        inputs = {"input_ids": (1, 1), "position_ids": (1,), "causal_mask": (1, 1, 1, self.context)}
        inputs["update_mask"] = (1, 1, self.context, 1)
        states = {"kv_cache_0": (2 * count, self.groups, self.context, self.size)}
        self.convert(folder / "model", forward, inputs, ["token_id", "token_logit"], states)
        (folder / "model_config.json").write_text(json.dumps({"eos_token_id": 2, "tokenizer_repo": "owner/source"}))

    def chunks(self, folder, counted=True):
        """A `counted` chunk has its calls in a recurrent state, and spoils its result unless that is the position."""
        for number, (layer, names) in enumerate(zip(self.layers, [("n", "new_n"), ("n_in", "n_out")], strict=True)):

            def forward(module, x, cos, sin, mask, at, calls=None, layer=layer):
                def remember(which, row):
                    module.kv_cache[which : which + 1, :, at : at + 1] = row
                    return module.kv_cache[which : which + 1]

                x = self.layer(layer, x, cos, sin, mask, remember)
                return (x + (calls - at), calls + 1) if counted else x

            inputs = {"hidden_in": (1, 1, self.hidden), "cos": (1, 1, self.size), "sin": (1, 1, self.size)}
            inputs |= {"causal_mask": (1, 1, 1, self.context), "current_pos": (1,)}
            inputs |= {names[0]: (1,)} if counted else {}
            states = {"kv_cache": (2, self.groups, self.context, self.size)}
            self.convert(folder / f"chunk_{number}", forward, inputs, ["hidden", *[names[1]] * counted], states)
        inputs = {"hidden_in": (1, 1, self.hidden)}
        self.convert(folder / "chunk_head", lambda _, x: self.logits(x).argmax(-1).int(), inputs, ["next_token"])
        self.lm.model.embed_tokens.weight.half().numpy().tofile(folder / "embed_weight.bin")

    def blocks(self, folder):
        torch, size, column = self.torch, self.size, (1, self.hidden, 1, 1)

        def project(x, weight):
            return torch.nn.functional.conv2d(x, weight[:, :, None, None])

        def norm(x, module):
            return module(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

        def embed(_, ids):
            return self.lm.model.embed_tokens(ids).transpose(1, 2).unsqueeze(2)

        self.convert(folder / "embedding", embed, {"inputIds": (1, 1)}, ["hiddenStates"])
        names = [f"block_{number:02}" for number in range(len(self.layers))]
        for name, layer in zip(names, self.layers, strict=True):

            def forward(module, x, cos, sin, write, mask, layer=layer):
                attention, mlp, y = layer.self_attn, layer.mlp, norm(x, layer.input_layernorm)
                queries, keys = (
                    [self.rotate(head, cos, sin, 1) for head in project(y, linear.weight).split(size, 1)]
                    for linear in (attention.q_proj, attention.k_proj)
                )
                keys = module.keyCache[0:1] * (1 - write) + torch.cat(keys, 1) * write
                values = module.valueCache[0:1] * (1 - write) + project(y, attention.v_proj.weight) * write
                module.keyCache[0:1], module.valueCache[0:1] = keys, values
                mixed = []
                for head, query in enumerate(queries):
                    first = head // (self.heads // self.groups) * size
                    scores = query.permute(0, 2, 3, 1) * size**-0.5 @ keys[:, first : first + size].transpose(1, 2)
                    own = values[:, first : first + size].permute(0, 2, 3, 1)
                    mixed.append(((scores + mask).softmax(-1) @ own).permute(0, 3, 1, 2))
                x = x + project(torch.cat(mixed, 1), attention.o_proj.weight)
                y = norm(x, layer.post_attention_layernorm)
                y = torch.nn.functional.silu(project(y, mlp.gate_proj.weight)) * project(y, mlp.up_proj.weight)
                return x + project(y, mlp.down_proj.weight)

            inputs = {"hiddenStates": column} | dict.fromkeys(["ropeCos", "ropeSin"], (1, size, 1, 1))
            inputs |= dict.fromkeys(["writeMask", "causalMask"], (1, 1, 1, self.context))
            states = dict.fromkeys(["keyCache", "valueCache"], (1, self.groups * size, 1, self.context))
            self.convert(folder / name, forward, inputs, ["outputHiddenStates"], states)

        def head(_, x):
            x = norm(x, self.lm.model.norm)
            return tuple(project(x, part) for part in self.slices)

        self.convert(folder / "head", head, {"hiddenStates": column}, [f"logits_{i}" for i in range(SLICES)])
        self.cos.half().numpy().tofile(folder / "rope_cos.fp16")
        self.sin.half().numpy().tofile(folder / "rope_sin.fp16")
        (folder / "manifest.json").write_text(json.dumps({"format_version": 2, "block_names": names}))

    def fluid(self, folder):
        import coremltools as ct

        def forward(module, x, cos, sin, mask):
            end = mask.shape[-1]
            begin = end - x.shape[1]
            for number, layer in enumerate(self.layers):

                def remember(which, rows, number=number):
                    cache = getattr(module, f"{'kv'[which]}_cache_{number}")
                    cache[:, :, begin:end] = rows
                    return cache[:, :, :end]

                x = self.layer(layer, x, cos.unsqueeze(1), sin.unsqueeze(1), mask, remember)
            return self.logits(x[:, -1:])

        rows, end = ct.RangeDim(1, self.context, 1), ct.RangeDim(1, self.context, 1)
        inputs = {"hidden_states": (1, rows, self.hidden), "position_cos": (1, rows, self.size)}
        inputs |= {"position_sin": (1, rows, self.size), "attention_mask": (1, 1, rows, end)}
        names = [f"{kind}_cache_{number}" for number in range(len(self.layers)) for kind in "kv"]
        states = dict.fromkeys(names, (1, self.groups, self.context, self.size))
        self.convert(folder / "decoder", forward, inputs, ["logits"], states, np.float32)

    def pick(self, x):
        """The best of each slice of the vocabulary, by its index there."""
        slices = [self.torch.nn.functional.linear(x, part) for part in self.slices]
        best = [each.argmax(-1, keepdim=True) for each in slices]
        values = [each.gather(-1, index) for each, index in zip(slices, best, strict=True)]
        return self.torch.cat([index.int() for index in best], -1)[0, 0], self.torch.cat(values, -1)[0, 0]

    def monolith(self, folder):
        import coremltools as ct

        count, functions = len(self.layers), ct.utils.MultiFunctionDescriptor()
        for name, rows in {"infer": 1, "prefill": BATCH}.items():

            def forward(module, ids, positions, mask, at, rows=rows):
                x = self.lm.model.embed_tokens(ids)
                for number, layer in enumerate(self.layers):

                    def remember(which, new, number=number):
                        own = slice(which * count + number, which * count + number + 1)
                        module.kv_cache_0[own, :, at : at + rows] = new
                        return module.kv_cache_0[own]

                    x = self.layer(layer, x, self.cos[positions], self.sin[positions], mask, remember)
                return self.pick(self.lm.model.norm(x)) if rows == 1 else self.logits(x)

            inputs = {"input_ids": (1, rows), "position_ids": (rows,), "causal_mask": (1, 1, rows, self.context)}
            outputs = ["argmax_idx", "argmax_val"] if rows == 1 else ["logits"]
            states = {"kv_cache_0": (2 * count, self.groups, self.context, self.size)}
            self.convert(folder / name, forward, inputs | {"current_pos": (1,)}, outputs, states)
            functions.add_function(str(folder / f"{name}.mlpackage"), "main", name)
        functions.default_function_name = "infer"
        ct.utils.save_multifunction(functions, str(folder / "m_monolithic_full.mlpackage"))
        for name in "infer", "prefill":
            shutil.rmtree(folder / f"{name}.mlpackage")
        (folder / "meta.yaml").write_text(WHOLE_META)

    def argmax(self, folder):
        """Only the head, for a split model."""
        inputs = {"hidden_states": (1, 1, self.hidden)}
        self.convert(folder / "llama_lm_head", lambda _, x: self.pick(x), inputs, ["argmax_idx", "argmax_val"])

    def last_row(self, folder):
        import coremltools as ct

        future = self.torch.full((self.context, self.context), -65504.0).triu(1)

        def forward(_, ids):
            x, rows = self.lm.model.embed_tokens(ids), ids.shape[1]
            for layer in self.layers:
                x = self.layer(layer, x, self.cos[:rows], self.sin[:rows], future[:rows, :rows], lambda _, new: new)
            return self.logits(x[:, -1])

        self.convert(folder / "model", forward, {"input_ids": (1, ct.RangeDim(1, self.context, 4))}, ["logits"])


LAYOUTS = ["whole", "chunks", "blocks", "fluid", "monolith", "argmax", "last_row"]


def folder(cached, layout):
    """With the source's tokenizer and config.json."""
    checkpoint = models.checkpoint(cached, "llama")

    def make(target):
        if layout == "argmax":
            others = shutil.ignore_patterns("llama_lm_head.*")
            shutil.copytree(split_models.folder(cached), target, ignore=others, dirs_exist_ok=True)
        getattr(Exporter(checkpoint), layout)(target)
        for file in checkpoint.glob("*.json"):
            shutil.copy(file, target)

    return cached(f"published-{layout}-1", make)
