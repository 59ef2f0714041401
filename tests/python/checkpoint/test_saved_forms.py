"""Checkpoints as torch.save, PEFT and MLX leave them, and in block FP8, against those libraries."""

import copy
import json
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pippin as api
from support import logits, models
from support.mock_hub import MockHub, content_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The following alpha_pattern")

IDS = models.random_tokens(24)
GREEDY = ["--max-new-tokens", 6, "--temperature", 0, "--math", "exact"]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def run(pippin, folder, *options):
    return logits.predict(pippin, folder, logits.stateful_calls(IDS, [len(IDS)]), "--math", "exact", *options)


def assert_matches(pippin, folder, lm, *options):
    logits.assert_close(models.oracle_logits(lm, IDS), run(pippin, folder, *options), "exact")


def saved(folder, family="llama", dtype=torch.float32, **changes):
    """The model in `folder`, in fp32."""
    models.random_model(family, **changes).to(dtype).save_pretrained(folder)
    return models.load_oracle(folder)


def add_tokenizer(folder, cached):
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(models.checkpoint(cached, "llama") / name, folder / name)


def converted(pippin, source, tmp_path, *options, **more):
    output = tmp_path / "release" / "model.mlpackage"
    pippin("convert", source, "--quantize", "fp16", "--max-context-length", 64, "--output", output, *options, **more)
    return output.parent


def column_major(state):
    return {name: tensor.t().contiguous().t() for name, tensor in state.items()}


def in_one_storage(state):
    parts = torch.cat([tensor.flatten() for tensor in state.values()]).split([t.numel() for t in state.values()])
    return {name: part.view(tensor.shape) for (name, tensor), part in zip(state.items(), parts, strict=True)}


@pytest.mark.parametrize(
    ("dtype", "change", "options"),
    [
        (torch.float32, copy.copy, {}),
        (torch.bfloat16, column_major, {"pickle_protocol": 4}),
        (torch.float16, in_one_storage, {}),
        (torch.float32, lambda state: {name: torch.nn.Parameter(tensor) for name, tensor in state.items()}, {}),
        (torch.float32, copy.copy, {"_use_new_zipfile_serialization": False}),
        (torch.float16, column_major, {"_use_new_zipfile_serialization": False, "pickle_protocol": 4}),
    ],
)
def test_pickled_weights_give_the_same_bits(pippin, tmp_path, dtype, change, options):
    state = saved(tmp_path, dtype=dtype).to(dtype).state_dict()
    expected = run(pippin, tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(change(state), tmp_path / "pytorch_model.bin", **options)
    logits.assert_same_bits(expected, run(pippin, tmp_path))


def test_pickled_shards_convert(pippin, tmp_path):
    lm = saved(folder := tmp_path / "model", "qwen2", torch.float16)
    (folder / "model.safetensors").unlink()
    shards = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(lm.state_dict())}
    for shard in set(shards.values()):
        torch.save({name: tensor for name, tensor in lm.state_dict().items() if shards[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_matches(pippin, converted(pippin, folder, tmp_path), lm)


def test_a_pickle_runs_nothing(pippin, tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    saved(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    path = tmp_path / "pytorch_model.bin"
    for content, message in [
        ({"a": Call()}, "mkdir, and no code is run"),
        ({"a": 1.5}, "opcode 0x47 is not allowed"),
        ({"model": {"a": torch.ones(1)}}, "model: is not a plain tensor"),
        ([torch.ones(1)], "no dictionary"),
        ({"a": torch.ones(1).expand(1 << 30)}, "a: its storage is missing or too small"),
        (dict.fromkeys(map(str, range(20)), torch.ones(10_000)), "8 times its size"),
    ]:
        torch.save(content, path)
        assert message in pippin.fails("inspect", tmp_path)
    assert not (tmp_path / "made").exists()
    path.write_bytes(pickle.dumps({}))
    assert "not a file from torch.save" in pippin.fails("inspect", tmp_path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x04" * (1 << 22) + b"}.")
    assert "more than 4194304 opcodes" in pippin.fails("inspect", tmp_path)


def test_value_heads_and_vision_towers_are_skipped_and_listed(pippin, tmp_path):
    lm = saved(folder := tmp_path / "model", "qwen3", torch.float16)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    names = ["v_head.summary.weight", "v_head.summary.bias", "model.language_model.visual.a", "vision_tower.b"]
    save_file(tensors | {name: torch.ones(2) for name in names}, folder / "model.safetensors")
    release = converted(pippin, folder, tmp_path)
    assert_matches(pippin, release, lm)
    report = json.loads((release / "validation" / "model-export.json").read_text())
    assert report["skipped_tensors"] == "v_head.* (2), model.language_model.visual.* (1), vision_tower.* (1)"


def quantize_with_mlx(folder, lm, dtype, settings):
    """Makes `lm` the model that the codes stand for."""
    import mlx.core as mx

    tensors = {
        name: tensor.astype(getattr(mx, dtype)) for name, tensor in mx.load(str(folder / "model.safetensors")).items()
    }
    for name, tensor in list(tensors.items()):
        module = name.removesuffix(".weight")
        if tensor.ndim == 2 and (own := settings.get(module, settings)):
            sizes = {"group_size": own["group_size"], "bits": own["bits"]}
            codes, scales, biases = mx.quantize(tensor, **sizes)
            tensors |= {name: codes, f"{module}.scales": scales, f"{module}.biases": biases}
            tensor = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), **sizes)
        lm.get_parameter(name).data = torch.tensor(np.array(tensor.astype(mx.float32)))
    mx.eval(tensors)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)
    edit(folder / "config.json", quantization=settings, quantization_config=settings)


MIXED = {
    f"model.layers.0.self_attn.{x}_proj": {"group_size": 32, "bits": bits}
    for x, bits in zip("qkvo", (2, 3, 5, 6), strict=True)
}


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("float16", {"group_size": 64, "bits": 4}),
        ("bfloat16", {"group_size": 32, "bits": 8, "mode": "affine"}),
        ("float32", {"group_size": 64, "bits": 4, "model.layers.1.mlp.up_proj": False, **MIXED}),
    ],
)
def test_mlx_weights(pippin, tmp_path, dtype, settings):
    lm = saved(folder := tmp_path / "model", intermediate_size=192)
    quantize_with_mlx(folder, lm, dtype, settings)
    assert_matches(pippin, folder, lm)
    assert_matches(pippin, converted(pippin, folder, tmp_path), lm)
    logits.assert_same_bits(run(pippin, folder, "--threads", 1), run(pippin, folder, "--threads", 3))
    edit(folder / "config.json", quantization=settings | {"group_size": 128})
    assert "scales has the shape" in pippin.fails("inspect", folder)


def test_mlx_layout_of_a_hybrid(pippin, tmp_path):
    """The names, gains and convolutions are those that `sanitize` in mlx-lm's qwen3_5.py gives."""
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "head_dim": 32}
    sizes |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "initializer_range": 0.1}
    config = AutoConfig.for_model("qwen3_5_text", **models.COMMON | sizes | {"num_hidden_layers": 4})
    lm = AutoModelForCausalLM.from_config(config).eval()
    lm.save_pretrained(tmp_path)
    gains = ("layernorm.weight", "model.norm.weight", "q_norm.weight", "k_norm.weight")
    tensors = {name: tensor + name.endswith(gains) for name, tensor in lm.state_dict().items()}
    tensors |= {name: tensor.moveaxis(2, 1).contiguous() for name, tensor in tensors.items() if "conv1d" in name}
    save_file({f"language_model.{name}": tensor for name, tensor in tensors.items()}, tmp_path / "model.safetensors")
    shapes = {"conv_state": (1, 3, 768), "rec_state": (1, 2, 128, 128)}
    states = {f"{name}_{i}": np.zeros(shape, np.float32) for name, shape in shapes.items() for i in range(3)}
    calls = [call | states for call in logits.stateful_calls(IDS, [len(IDS)])]
    actual = logits.predict(pippin, tmp_path, calls, "--math", "exact")
    logits.assert_close(models.oracle_logits(lm, IDS), actual, "exact")


def quantize_to_fp8(lm, rows, columns):
    """The tensors to save, in blocks that need not divide a matrix. Makes `lm` the model that they stand for."""
    tensors = {name: tensor.clone() for name, tensor in lm.state_dict().items()}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors[name]
        scales = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0] / 448
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(weight), : weight.shape[1]]
        tensors |= {name: (weight / spread).to(torch.float8_e4m3fn), name + "_scale_inv": scales}
        lm.get_parameter(name).data = tensors[name].float() * spread
    return tensors


@pytest.mark.parametrize(("blocks", "name"), [([128, 128], "model.safetensors"), ([16, 40], "pytorch_model.bin")])
def test_fp8_weights(pippin, tmp_path, blocks, name):
    lm = saved(folder := tmp_path / "model", "qwen3")
    tensors = quantize_to_fp8(lm, *blocks)
    (folder / "model.safetensors").unlink()
    (torch.save if name.endswith(".bin") else save_file)(tensors, folder / name)
    assert "FP8 without scales" in pippin.fails("inspect", folder)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": blocks}
    edit(folder / "config.json", quantization_config=settings)
    assert_matches(pippin, folder, lm)
    assert_matches(pippin, converted(pippin, folder, tmp_path), lm)


@pytest.mark.parametrize("factor", [2.0**22, 2.0**-22])
def test_weights_outside_fp16_keep_their_values(pippin, tmp_path, factor):
    lm = saved(tmp_path, "qwen3")
    mlp = lm.model.layers[0].mlp
    mlp.up_proj.weight.data *= factor
    mlp.down_proj.weight.data /= factor
    save_file(quantize_to_fp8(lm, 128, 128), tmp_path / "model.safetensors")
    edit(tmp_path / "config.json", quantization_config={"quant_method": "fp8"})
    assert_matches(pippin, tmp_path, lm)


def test_other_quantisations_are_refused_by_name(pippin, tmp_path):
    saved(tmp_path)
    for settings, word in [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "awq"),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "static"),
        ({"quant_method": "fp8", "weight_block_size": None}, "weight_block_size"),
        ({"group_size": 32, "bits": 4, "mode": "mxfp4"}, "mxfp4"),
    ]:
        edit(tmp_path / "config.json", quantization_config=settings)
        message = pippin.fails("inspect", tmp_path)
        assert "config.json: quantization_config" in message and word in message


def tune(lm, folder, pickled=False, **settings):
    """Saves an adapter as if it had been trained, and returns the model that PEFT runs with it."""
    import peft

    torch.manual_seed(0)
    settings = {"task_type": "CAUSAL_LM", "r": 3, "lora_alpha": 5, "target_modules": ["q_proj", "v_proj"]} | settings
    tuned = peft.get_peft_model(lm, peft.LoraConfig(**settings))
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    tuned.save_pretrained(folder, safe_serialization=not pickled)
    return tuned.eval()


ADAPTERS = {
    "all-linear": ("qwen2", {"target_modules": "all-linear", "use_rslora": True, "lora_dropout": 0.1}),
    "patterns": (
        "qwen3",
        {
            "target_modules": r".*\.(q|up)_proj",
            "exclude_modules": ["layers.0.mlp.up_proj"],
            "rank_pattern": {"up_proj": 7},
            "alpha_pattern": {r"^model.layers.1.self_attn.q_proj": 20.5, "proj": 99, "(up|q)_proj": 2},
        },
    ),
    "layers": ("qwen3", {"layers_to_transform": [1], "layers_pattern": "layers", "pickled": True}),
    "dora": ("qwen3", {"use_dora": True, "layers_to_transform": 0, "target_modules": ["o_proj", "gate_proj"]}),
    "biases": ("qwen2", {"bias": "all", "fan_in_fan_out": True, "init_lora_weights": "gaussian"}),
    "whole": ("qwen3", {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}),
    "ends": ("qwen3", {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied table": ("llama", {"target_modules": ["embed_tokens"]}),
    "tied head": ("llama", {"target_modules": ["lm_head"]}),
    "tied whole": ("llama", {"modules_to_save": ["embed_tokens"]}),
    "kept tied": ("llama", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "kept tied whole": ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapters_give_pefts_logits(pippin, tmp_path, name):
    family, settings = ADAPTERS[name]
    tuned = tune(saved(tmp_path / "base", family), tmp_path / "tuned", **settings)
    assert models.mean_kl(models.oracle_logits(tuned, IDS), run(pippin, tmp_path / "base")) > 1e-3
    assert_matches(pippin, tmp_path / "tuned", tuned)


@pytest.mark.parametrize("settings", [{}, {"target_modules": ["embed_tokens"]}])
def test_an_adapter_brings_its_added_tokens(pippin, tmp_path, settings):
    lm = saved(tmp_path / "base")
    lm.resize_token_embeddings(models.VOCABULARY + 5, mean_resizing=False)
    tuned = tune(lm, tmp_path / "tuned", **settings)
    assert_matches(pippin, tmp_path / "tuned", tuned)
    assert_matches(pippin, converted(pippin, tmp_path / "tuned", tmp_path), tuned)


def test_an_adapter_of_transposed_layers(pippin, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=models.VOCABULARY, n_embd=48, n_head=3, n_layer=2, initializer_range=0.1)
    (lm := GPT2LMHeadModel(config)).save_pretrained(tmp_path)
    assert_matches(pippin, tmp_path, tune(lm, tmp_path, target_modules=["c_attn", "c_proj", "lm_head"]))


def test_an_adapter_beside_quantised_weights(pippin, tmp_path):
    lm = saved(tmp_path, intermediate_size=192)
    quantize_with_mlx(tmp_path, lm, "float16", {"group_size": 64, "bits": 4})
    tuned = tune(lm, tmp_path)
    edit(tmp_path / "adapter_config.json", base_model_name_or_path="/nowhere")
    assert_matches(pippin, tmp_path, tuned.merge_and_unload())
    assert "only an adapter alone" in pippin.fails("inspect", tmp_path, "--base", tmp_path)
    assert "TMPDIR" in pippin.fails("inspect", tmp_path, env={"TMPDIR": tmp_path / "missing"})


def test_an_adapter_is_its_merged_model_in_every_command(pippin, cached, tmp_path):
    base, folder, merged = tmp_path / "base", tmp_path / "tuned", tmp_path / "merged"
    lm = tune(saved(base, dtype=torch.bfloat16), folder, target_modules="all-linear").merge_and_unload()
    lm.save_pretrained(merged)
    for each in base, merged:
        add_tokenizer(each, cached)
        edit(each / "generation_config.json", repetition_penalty=3.0)
    expected = pippin.json("run", merged, "Hi", *GREEDY)["tokens"]
    assert pippin.json("run", folder, "Hi", *GREEDY)["tokens"] == expected
    assert pippin("tokenize", folder, input="Hi").stdout == pippin("tokenize", base, input="Hi").stdout

    edit(folder / "adapter_config.json", base_model_name_or_path="/nowhere")
    assert "--base" in pippin.fails("run", folder, "Hi")
    model = pickle.loads(pickle.dumps(api.Model(folder, base=base, math="exact", threads=1)))
    assert list(model.chat("Hi", max_new_tokens=6, temperature=0).result().tokens) == expected
    release = converted(pippin, folder, tmp_path, "--base", base)
    assert_matches(pippin, release, lm)
    assert pippin.json("run", release, "Hi", *GREEDY)["tokens"] == expected
    assert api.validate(release, against=folder, base=base, max_tokens=64, threads=1)["ok"]
    assert not pippin.run("validate", release, "--against", folder, "--base", base, "--tokens", 64).returncode
    assert pippin.run("validate", release, "--against", base, "--tokens", 64).returncode

    add_tokenizer(folder, cached)
    edit(folder / "tokenizer_config.json", chat_template="own")
    shutil.rmtree(release)
    release = converted(pippin, folder, tmp_path, "--base", base)
    assert (release / "tokenizer_config.json").read_text() == (folder / "tokenizer_config.json").read_text()


def test_a_published_adapter_fetches_its_base(pippin, cached, tmp_path):
    base, folder = tmp_path / "base", tmp_path / "tuned"
    tune(saved(base), folder)
    add_tokenizer(base, cached)
    expected = pippin.json("run", folder, "Hi", *GREEDY)["tokens"]
    with MockHub() as hub:
        env = hub.environment(tmp_path / "home")
        hub.publish(content_of(folder), name="owner/stranger")
        assert "owner/name" in pippin.fails("run", "owner/stranger", "Hi", env=env)  # It names a path here.
        edit(folder / "adapter_config.json", base_model_name_or_path="owner/base", revision="v1")
        hub.publish(content_of(base), ref="v1", name="owner/base")
        hub.publish(content_of(folder) | {"optimizer.pt": b"0"}, name="owner/tuned")
        assert pippin.json("run", "owner/tuned", "Hi", *GREEDY, env=env)["tokens"] == expected
        assert not hub.downloads("optimizer.pt")
        assert pippin.json("run", folder, "Hi", *GREEDY, env=env | {"HF_HUB_OFFLINE": 1})["tokens"] == expected


def test_what_an_adapter_may_not_say(pippin, tmp_path):
    tune(saved(tmp_path), tmp_path)
    path = tmp_path / "adapter_config.json"
    sound = path.read_text()
    for key, value in [
        ("peft_type", "IA3"),
        ("task_type", "SEQ_CLS"),
        ("init_lora_weights", "pissa"),
        ("lora_bias", True),
        ("layer_replication", [[0, 2], [0, 2]]),
        ("trainable_token_indices", [1]),
        ("alora_invocation_tokens", [1]),
        ("target_parameters", ["mlp.experts"]),
        ("a_later_variant", {"on": True}),
        ("target_modules", ["proj", "v_proj"]),
        ("exclude_modules", ".*q_proj"),
        ("layers_to_transform", 0),
        ("rank_pattern", {"q_proj": "many"}),
        ("lora_alpha", "much"),
    ]:
        path.write_text(json.dumps(json.loads(sound) | {key: value}))
        assert f"adapter_config.json: {key}" in pippin.fails("inspect", tmp_path)
    for key, value, message in [("r", 4, "has the shape [3, 128]"), ("use_dora", True, "magnitude_vector is missing")]:
        path.write_text(json.dumps(json.loads(sound) | {key: value}))
        assert message in pippin.fails("inspect", tmp_path)
    path.write_text(sound)
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "adapter_model.safetensors").items()}
    save_file(
        {name.replace("layers.1", "layers.2"): t for name, t in tensors.items()}, tmp_path / "adapter_model.safetensors"
    )
    assert "layers.2.self_attn.q_proj.lora_A.weight has no place" in pippin.fails("inspect", tmp_path)
