"""Trains a small DFlash drafter for SmolLM2-135M-Instruct, in about three minutes of one core.

A wrong drafter still yields right text, so only a trained one shows that drafts are computed as DFlash means them.
This one knows a single kind of text, the small Python classes that the target writes. It is no use for anything else.

    python tests/tools/train_drafter.py [--output FOLDER]

The folder gets a checkpoint, and prompts.json with prompts whose class names were left out of training.
By default it lies in the tests' cache, where bench/speculation.py looks for it. The tests train a weaker one.
"""

import argparse
import json
import math
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from dflash.model import DFlashDraftModel, extract_context_feature
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from support.cache import TEST_CACHE, published_checkpoint

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_NAME = "smollm-135m-drafter-1"
TAPS = [1, 14, 27]
MASK_TOKEN = 16  # <empty_output>, which no text holds.
BLOCK = 8
TEXTS_A_STEP, ANCHORS = 4, 12
RATE, DECAY = 2e-3, 4.0
MINING_INTERVAL = 40
DROPOUT = 0.4  # Of the taps. Without it the drafter learns each text by heart, and fails on the next.

NAMES = ["Dog", "Cat", "Car", "Book", "Person", "Student", "Animal", "House", "Player", "User"]
NAMES += ["Product", "City", "Movie", "Song", "Robot", "Tree", "Bird", "Fish", "Horse", "Ship"]
NAMES += ["Train", "Phone", "Table", "Chair", "Team", "Game", "School", "Shop", "Farm", "River"]
NAMES += ["Island", "Doctor", "Teacher", "Pilot", "Artist", "Order", "Account", "Event"]
UNSEEN_NAMES = ["Planet", "Ticket", "Garden", "Camera", "Hotel", "Rabbit"]
FIELDS = ["color", "size", "price", "weight"]


def prompt_for(name: str, field: str) -> str:
    return f"Write a Python class named {name} with a name and a {field}."


@dataclass
class Corpus:
    """Rows are padded on the left, so every answer starts at `start`."""

    tokens: torch.Tensor
    present: torch.Tensor
    positions: torch.Tensor
    taps: torch.Tensor
    start: int


@torch.no_grad()
def write_corpus(target: Any, tokenizer: Any, texts: int, new_tokens: int) -> Corpus:
    """Greedy answers in one batch. The taps fall out of the same passes."""
    pairs = random.sample([(name, field) for name in NAMES for field in FIELDS], texts)
    chats = [[{"role": "user", "content": prompt_for(*pair)}] for pair in pairs]
    tokenizer.padding_side = "left"
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    tokens, present = batch["input_ids"], batch["attention_mask"]
    start, fresh, cache, taps = tokens.shape[1], tokens, None, []
    for _ in range(new_tokens):
        positions = (present.cumsum(1) - 1).clamp(min=0)[:, -fresh.shape[1] :]
        output = target(
            fresh, present, position_ids=positions, past_key_values=cache, output_hidden_states=True, logits_to_keep=1
        )
        taps.append(extract_context_feature(output.hidden_states, TAPS))
        cache, fresh = output.past_key_values, output.logits.argmax(-1)
        tokens, present = torch.cat([tokens, fresh], 1), torch.cat([present, torch.ones_like(fresh)], 1)
    return Corpus(tokens, present.bool(), (present.cumsum(1) - 1).clamp(min=0), torch.cat(taps, 1), start)


def make_drafter(target: Any) -> Any:
    config = Qwen3Config(
        architectures=["DFlashDraftModel"],
        vocab_size=target.config.vocab_size,
        hidden_size=target.config.hidden_size,
        intermediate_size=384,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        num_target_layers=target.config.num_hidden_layers,
        dflash_config={"block_size": BLOCK, "mask_token_id": MASK_TOKEN, "target_layer_ids": TAPS},
    )
    return DFlashDraftModel(config)


def draft_blocks(drafter: Any, table: torch.Tensor, corpus: Corpus) -> tuple[torch.Tensor, torch.Tensor]:
    """The drafter's last rows for blocks at random anchors, and the tokens that they should give."""
    count, length = corpus.taps.shape[:2]
    texts = torch.randint(count, (TEXTS_A_STEP,))
    anchors = corpus.start + torch.rand(TEXTS_A_STEP, length - corpus.start - BLOCK + 2).argsort(1)[:, :ANCHORS]
    places = (anchors[..., None] + torch.arange(BLOCK)).flatten(1)
    labels = corpus.tokens[texts].gather(1, places)
    is_anchor = torch.arange(ANCHORS * BLOCK) % BLOCK == 0

    # A block sees the context before its anchor, and itself.
    before = torch.arange(length) < anchors.repeat_interleave(BLOCK, 1)[..., None]
    own = torch.block_diag(*[torch.ones(BLOCK, BLOCK)] * ANCHORS).bool().expand(TEXTS_A_STEP, -1, -1)
    positions = corpus.positions[texts]
    hidden = drafter(
        position_ids=torch.cat([positions[:, :length], positions.gather(1, places)], 1),
        attention_mask=torch.cat([before & corpus.present[texts, None, :length], own], 2)[:, None],
        noise_embedding=table[labels.where(is_anchor, MASK_TOKEN)],
        target_hidden=torch.nn.functional.dropout(corpus.taps[texts], DROPOUT),
    )
    return hidden[:, ~is_anchor].flatten(0, 1), labels[:, ~is_anchor].flatten()


def train(drafter: Any, table: torch.Tensor, corpus: Corpus, steps: int) -> None:
    """The whole head would cost more than the drafter, so the loss is over the tokens that occur, and over those
    others that were caught winning."""
    scale = corpus.taps[:, corpus.start :].unflatten(-1, (len(TAPS), -1)).square().mean((0, 1, 3)).rsqrt()
    scale = scale.repeat_interleave(table.shape[1])
    corpus.taps *= scale  # Late taps are a hundred times larger than early ones. Folded into fc at the end.
    known = corpus.tokens[:, corpus.start :].unique()
    weights = torch.exp(-torch.arange(BLOCK - 1) / DECAY).repeat(TEXTS_A_STEP * ANCHORS)
    optimizer = torch.optim.AdamW(drafter.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0, fused=True)
    for step in range(steps):
        warmth = min(1, (step + 1) / (0.04 * steps))
        optimizer.param_groups[0]["lr"] = RATE * warmth * (1 + math.cos(math.pi * step / steps)) / 2
        hidden, labels = draft_blocks(drafter, table, corpus)
        mining = step % MINING_INTERVAL == MINING_INTERVAL - 1
        if mining:
            known = torch.cat([known, (hidden.detach() @ table.T).topk(3).indices.flatten()]).unique()
        logits, classes = hidden @ table[known].T, torch.searchsorted(known, labels)
        loss = (torch.nn.functional.cross_entropy(logits, classes, reduction="none") * weights).sum() / weights.sum()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(drafter.parameters(), 1.0)
        optimizer.step()
        if mining:
            gained = 1 + (logits.argmax(-1) == classes).view(-1, BLOCK - 1).cumprod(1).sum(1).float().mean()
            print(f"step {step + 1}: loss {loss:.2f}, {gained:.2f} tokens a pass, {time.process_time():.0f} s")
    drafter.fc.weight.data *= scale / scale.max()  # hidden_norm cancels the common factor.


def save(drafter: Any, folder: Path) -> None:
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    drafter.config.save_pretrained(partial)
    save_file({name: value.bfloat16() for name, value in drafter.state_dict().items()}, partial / "model.safetensors")
    prompts = [prompt_for(name, FIELDS[i % len(FIELDS)]) for i, name in enumerate(UNSEEN_NAMES)]
    (partial / "prompts.json").write_text(json.dumps(prompts, indent=1))
    partial.rename(folder)


def make(source: Path, folder: Path, texts: int = 80, new_tokens: int = 72, steps: int = 500) -> None:
    random.seed(0)
    torch.manual_seed(0)
    target = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    corpus = write_corpus(target, AutoTokenizer.from_pretrained(source), texts, new_tokens)
    drafter = make_drafter(target)
    train(drafter, target.get_input_embeddings().weight.detach(), corpus, steps)
    save(drafter, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=TEST_CACHE / CACHE_NAME)
    folder = parser.parse_args().output
    if not folder.exists():
        make(published_checkpoint(TARGET), folder)
    print(folder)


if __name__ == "__main__":
    main()
