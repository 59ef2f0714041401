"""DFlash 2 and DSpark draft what their authors' models do. All weights are random.

DSpark's code is in no package. With PIPPIN_DEEPSPEC naming a checkout of deepseek-ai/DeepSpec it is the oracle too.
"""

import json
import os
import shutil

import numpy as np
import pytest

from support import drafter_models, models

TOLERANCE = 5e-3  # Of logits that spread over several units. The target's cache is fp16.
MAX_KL = 1e-4  # As for DFlash.
BLOCK, RANK = 8, 32


@pytest.fixture(scope="module")
def target(cached):
    return models.checkpoint(cached, "qwen3")


@pytest.fixture(scope="module")
def lm(target):
    return models.load_oracle(target)


@pytest.fixture(scope="module")
def drafts_of(probe, target):
    def run(drafter, block):
        output = probe("draft_logits")(target, drafter, block, 3, "copy", 3, 70, input=b"")
        drafts = drafter_models.read_drafts(output.stdout, models.VOCABULARY)
        assert [len(draft.ids) for draft in drafts] == [block - 1] * 6
        return drafts

    return run


@pytest.mark.parametrize("block", [BLOCK, 2])
def test_dflash2_matches_the_package(cached, target, lm, drafts_of, block):
    import torch

    folder = drafter_models.checkpoint(cached, target, "dflash2")
    oracle, changed = drafter_models.load_oracle(folder).requires_grad_(False), 0
    for text, ids, _, scores in drafts_of(folder, block):
        streams, kept = drafter_models.target_taps(lm, text), list(range(len(text) - 1))
        hidden = drafter_models.oracle_rows(oracle, lm.get_input_embeddings().weight, streams, text, block, kept)[1:]
        anchor = torch.tensor(text[-1:])
        chosen, candidates, _ = oracle.propose(hidden[None], anchor, lm.lm_head, 0)
        assert ids == chosen[0].tolist()
        assert [set(np.flatnonzero(np.isfinite(row))) for row in scores] == list(map(set, candidates[0].tolist()))
        changed += ids != oracle.compute_logits(hidden, lm.lm_head).argmax(-1).tolist()
        # It gives the first row's scores only as probabilities.
        expected = oracle.propose(hidden[None, :1], anchor, lm.lm_head, 1)[2][0, 0]
        assert models.mean_kl(expected.detach().log().numpy()[None], scores[:1, candidates[0, 0]]) <= MAX_KL
    assert changed, "the selector never overruled the logits"


def write_dspark(folder, target, rank=RANK):
    """A DFlash drafter with full layers, and the further tensors and keys of DSpark."""
    from safetensors.torch import load_file, save_file

    sizes = json.loads((target / "config.json").read_text())
    width = sizes["hidden_size"]
    base = {"hidden_size": width, "vocab_size": models.VOCABULARY, "num_target_layers": sizes["num_hidden_layers"]}
    drafter_models.make(folder, base, [drafter_models.FULL] * 2, taps=[-1, 0])
    shapes = dict.fromkeys(["embed_tokens.weight", "lm_head.weight"], (models.VOCABULARY, width))
    if rank:
        shapes |= {f"markov_head.markov_w{i}.weight": (models.VOCABULARY, rank) for i in (1, 2)}
        shapes |= {"confidence_head.proj.weight": (1, width + rank), "confidence_head.proj.bias": (1,)}
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(tensors | drafter_models.random_tensors(shapes), folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config |= config.pop("dflash_config") | {"architectures": ["Qwen3DSparkModel"], "block_size": BLOCK - 1}
    config |= {"markov_rank": rank, "markov_head_type": "vanilla", "num_anchors": 8, "tie_word_embeddings": False}
    config |= {"enable_confidence_head": rank > 0, "confidence_head_with_markov": rank > 0}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def dspark_by_its_equations(folder):
    """Its layers are those of the dflash package."""
    import torch
    from dflash.model import DFlashDraftModel
    from safetensors.torch import load_file

    layers = DFlashDraftModel.from_pretrained(folder, dtype=torch.float32).eval()
    own = {name: tensor.float() for name, tensor in load_file(folder / "model.safetensors").items()}

    def draft(states, text, count):
        streams, kept = dict(enumerate(states, -1)), list(range(len(text) - 1))
        hidden = drafter_models.oracle_rows(layers, own["embed_tokens.weight"], streams, text, count, kept)
        logits, confidences, previous = hidden @ own["lm_head.weight"].T, [], text[-1]
        for row in range(count if layers.config.markov_rank else 0):
            code = own["markov_head.markov_w1.weight"][previous]
            logits[row] += own["markov_head.markov_w2.weight"] @ code
            confidences += own["confidence_head.proj.weight"] @ torch.cat([hidden[row], code])
            previous = logits[row].argmax()
        return logits, (torch.tensor(confidences) + own["confidence_head.proj.bias"]) if confidences else None

    return draft


def dspark_as_published(folder, monkeypatch):
    import torch

    if not os.environ.get("PIPPIN_DEEPSPEC"):
        pytest.skip("PIPPIN_DEEPSPEC names no checkout of deepseek-ai/DeepSpec")
    monkeypatch.syspath_prepend(os.environ["PIPPIN_DEEPSPEC"])
    from deepspec.modeling.dspark.common import extract_context_feature
    from deepspec.modeling.dspark.qwen3 import Qwen3DSparkModel

    model = Qwen3DSparkModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa").eval()

    def draft(states, text, count):
        anchor = torch.tensor(text[-1:])
        hidden = model._forward_backbone(
            target_hidden_states=extract_context_feature(states, model.target_layer_ids)[:, :-1],
            noise_embedding=model.embed_tokens(torch.tensor([text[-1:] + [model.mask_token_id] * (count - 1)])),
            position_ids=torch.arange(len(text) - 1 + count)[None],
            is_causal=False,
        )
        ids, logits = model.sample_draft_tokens(
            model.compute_logits(hidden), first_prev_token_ids=anchor, hidden_states=hidden
        )
        confidences = model.predict_confidence_step(hidden, torch.cat([anchor[None], ids[:, :-1]], 1))
        return logits[0], None if confidences is None else confidences[0]

    return draft


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(("rank", "block"), [(RANK, BLOCK), (RANK, 3), (0, BLOCK)])
def test_dspark_matches_its_oracle(target, lm, drafts_of, tmp_path, monkeypatch, published, rank, block):
    import torch

    folder = write_dspark(tmp_path / "dspark", target, rank)
    oracle = dspark_as_published(folder, monkeypatch) if published else dspark_by_its_equations(folder)
    for text, ids, confidences, logits in drafts_of(folder, block):
        with torch.no_grad():
            states = lm(torch.tensor([text]), use_cache=False, output_hidden_states=True).hidden_states
            expected, scores = oracle(states, text, block - 1)
            other_states = oracle([*states[1:], states[0]], text, block - 1)[0]
        assert ids == expected.argmax(-1).tolist()
        assert np.abs(logits - expected.numpy()).max() < TOLERANCE < np.abs(logits - other_states.numpy()).max() / 20
        sure = expected.softmax(-1).max(-1).values if scores is None else scores.sigmoid()
        assert confidences == pytest.approx(sure.numpy(), abs=TOLERANCE)


def test_they_change_no_token_and_make_no_bundle(pippin, cached, target, tmp_path):
    command = ["run", target, "the work", "--raw", "--max-new-tokens", 24, "--temperature", 0.5, "--seed", 1]
    plain = pippin.json(*command, "--threads", 1, "--draft", "none")
    for drafter in drafter_models.checkpoint(cached, target, "dflash2"), write_dspark(tmp_path / "dspark", target):
        result = pippin.json(*command, "--threads", 1, "--draft", drafter, "--draft-block", 5)
        assert result["drafted_tokens"] and result["tokens"] == plain["tokens"]
        assert "a bundle cannot hold" in pippin.fails("convert", drafter, "--output", tmp_path / "out" / "bundle")
        assert not (tmp_path / "out").exists()
    gated = shutil.copytree(drafter, tmp_path / "gated")
    (gated / "config.json").write_text((drafter / "config.json").read_text().replace("vanilla", "gated"))
    assert "only vanilla" in pippin.fails(*command, "--draft", gated)
