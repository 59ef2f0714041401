"""Qwen3.5's MTP head, beside an oracle made of transformers' layers, which drops those tensors itself."""

import copy
import shutil

import numpy as np
import pytest

from support import drafter_models, hybrid_models, models
from support.serving import COMPLETE, Server

TOLERANCE = 0.02  # Of logits that spread over several units. Caches are fp16.
BLOCK, PASSES = 4, 12
FAVOURED = [300, 301]


def write(source, folder):
    """Nearly every token that it chooses is one of two, so a head with random weights is right half of the time."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = {name: tensor.clone() for name, tensor in load_file(source / "model.safetensors").items()}
    head, width = tensors["lm_head.weight"], hybrid_models.CONFIG["hidden_size"]
    head[FAVOURED] = torch.stack([head[0], -head[0]]) * 4
    head /= 8
    head[FAVOURED] *= 8
    shapes = {"fc.weight": (width, 2 * width)}
    shapes |= {f"{name}.weight": (width,) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    shapes |= {"layers.0." + name.split("layers.2.")[1]: t.shape for name, t in tensors.items() if "layers.2." in name}
    assert len(shapes) == 15
    random = np.random.default_rng(3)
    for name, shape in shapes.items():
        tensors[f"mtp.{name}"] = torch.from_numpy(hybrid_models.random_values(random, name, shape)).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.fixture(scope="module")
def checkpoint(cached):
    source = hybrid_models.checkpoint(cached)
    return cached(f"tiny-mtp-1-of-{hybrid_models.REVISION}", lambda folder: write(source, folder))


@pytest.fixture(scope="module")
def package(pippin, checkpoint, tmp_path_factory):
    output = tmp_path_factory.mktemp("release") / "model.mlpackage"
    report = pippin.json("convert", checkpoint, "--output", output, "--quantize", "fp16", "--mtp", "--threads", 1)
    assert "skipped_tensors" not in report
    return output


@pytest.fixture(scope="module")
def oracle(checkpoint):
    """The logits of each of `drafts` after `text`. `mistake` is one that still drafts fluently."""
    import torch
    from safetensors.torch import load_file
    from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5RMSNorm, Qwen3_5TextModel

    lm = hybrid_models.load_oracle(checkpoint)
    config = copy.deepcopy(lm.config)
    config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
    head = Qwen3_5TextModel(config).eval()
    head.fc = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
    head.pre_fc_norm_embedding, head.pre_fc_norm_hidden = (Qwen3_5RMSNorm(config.hidden_size) for _ in range(2))
    stored = load_file(checkpoint / "model.safetensors")
    tensors = {name.removeprefix("mtp."): tensor for name, tensor in stored.items() if name.startswith("mtp.")}
    head.float().load_state_dict(tensors | {"embed_tokens.weight": lm.get_input_embeddings().weight})
    unnormed = {}
    for name, model in {"target": lm.model, "head": head}.items():
        model.norm.register_forward_pre_hook(lambda _, inputs, name=name: unnormed.update({name: inputs[0]}))

    @torch.no_grad()
    def logits(text, drafts, mistake=None):
        hidden = lm.model(torch.tensor([text[:-1]]), use_cache=False).last_hidden_state
        hidden, tokens, rows = unnormed["target"] if mistake == "target" else hidden, text[1:], []
        for draft in drafts:
            embedded = head.pre_fc_norm_embedding(head.embed_tokens(torch.tensor([tokens])))
            both = torch.cat([embedded, head.pre_fc_norm_hidden(hidden)], -1)
            last = head(inputs_embeds=head.fc(both), use_cache=False).last_hidden_state[:, -1:]
            rows.append(lm.lm_head(last)[0, 0].numpy())
            hidden = torch.cat([hidden, unnormed["head"][:, -1:] if mistake == "head" else last], 1)
            tokens = [*tokens, draft]
        return np.stack(rows)

    return logits


@pytest.mark.parametrize("form", ["checkpoint", "package"])
def test_drafts_match_the_oracle(request, probe, oracle, form):
    """The third request goes back in a copied cache."""
    output = probe("draft_logits")(request.getfixturevalue(form), "mtp", BLOCK, PASSES, "copy", 1, 90, 130, input=b"")
    drafts = drafter_models.read_drafts(output.stdout, models.VOCABULARY)
    assert len(drafts) == 3 * PASSES and int(output.stderr.split()[2]) > 0
    assert {len(b.text) - len(a.text) for a, b in zip(drafts, drafts[1:], strict=False)} >= {1, 2, 3}
    for text, ids, _, logits in drafts[::2]:
        assert ids == logits.argmax(-1).tolist()
        assert np.abs(logits - oracle(text, ids)).max() < TOLERANCE
    for mistake in ["target", "head"]:
        assert max(np.abs(d.logits - oracle(d.text, d.ids, mistake)).max() for d in drafts[:3]) > 10 * TOLERANCE


def test_it_is_the_default_and_changes_no_bit(pippin, checkpoint, package):
    bodies = [{"prompt": list(range(40, 40 + n)), "temperature": n % 2, "seed": n} for n in (3, 100, 101, 140)]

    def replies(model, *options):
        with Server(pippin, model, *options, plain=False) as server:
            return [server.json(COMPLETE, body | {"max_tokens": 30, "logprobs": 2}) for body in bodies]

    for model in checkpoint, package:
        plain, named = replies(model, "--draft", "none"), replies(model, "--draft", "mtp", "--draft-block", BLOCK)
        chosen = replies(model, "--draft", "auto", "--draft-block", BLOCK)
        for drafted in named, replies(model):
            assert [reply["choices"] for reply in drafted] == [reply["choices"] for reply in plain]
        accepted = [[reply["timings"]["accepted_tokens"] for reply in each] for each in (named, chosen)]
        assert accepted[0] == accepted[1] and min(accepted[0]) > 0


@pytest.mark.parametrize("sampling", [("--temperature", 0), ("--temperature", 1, "--seed", 3)])
def test_no_drafter_changes_a_constrained_answer(pippin, cached, checkpoint, sampling):
    """Forced text and drafts take turns, and many drafts break the pattern."""
    pattern = "([a-z ]{6}, and the work is [0-9]{2}; ){3}"
    command = ["run", checkpoint, "Hi", "--regex", pattern, "--threads", 1, *sampling]
    plain = pippin.json(*command, "--draft", "none")
    forced = pippin.json(*command, "--draft", "lookup", "--draft-block", 1)["drafted_tokens"]
    assert plain["finish_reason"] == "stop" and forced
    for draft in "mtp", checkpoint, drafter_models.checkpoint(cached, checkpoint):
        result = pippin.json(*command, "--draft", draft, "--draft-block", BLOCK)
        assert result["tokens"] == plain["tokens"] and result["drafted_tokens"] > forced


def test_a_package_with_it_is_sound(pippin, checkpoint, package):
    import coremltools as ct

    pippin("validate", package, "--against", checkpoint, "--threads", 1)
    functions = ct.utils.load_spec(str(package)).description.functions
    assert {f.name: f.output[-1].name for f in functions} == dict.fromkeys(
        ["prefill", "decode", "mtp"], "finalHiddenStates"
    )


def test_a_model_without_it_says_so_only_when_it_was_asked_for(pippin, cached, tmp_path):
    partial = hybrid_models.checkpoint(cached, "published")
    command = ["Hi", "--max-new-tokens", 4, "--temperature", 0, "--threads", 1]
    assert "drafts" not in pippin("run", partial, *command).stderr
    assert "mtp.pre_fc_norm_embedding.weight is missing" in pippin.fails("run", partial, *command, "--draft", "mtp")
    output = ["--output", tmp_path / "m.mlpackage", "--threads", 1]
    assert "is missing" in pippin.fails("convert", partial, *output, "--mtp")
    assert "convert --mtp" in pippin.fails("run", models.package(cached, "llama-int4"), *command, "--draft", "mtp")
