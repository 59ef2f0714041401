"""`--draft auto` beside plain decoding on the fresh prompts, finely enough to show a cost of 2%.

A shared host's speed moves by more than that from one answer to the next, so two models in one process take turns token
by token.
"""

import os
from typing import Any
from unittest import mock

from bindings import open_model
from fresh_text import NEW_TOKENS, PEER_FORMS, PROMPTS, TARGET
from processes import BenchError
from results import Record
from setting import Setting

WAYS = ("none", "auto")


def write_in_turns(generations: dict[str, Any]) -> None:
    """Whichever is behind goes next."""
    written = dict.fromkeys(generations, 0)
    while written:
        name = min(written, key=written.__getitem__)
        if piece := next(generations[name], ""):
            written[name] += len(piece)
        else:
            del written[name]


def open_models(setting: Setting, weights: str) -> dict[str, Any]:
    """With the weight cache, both read the same memory."""
    target = setting.files.checkpoint(setting.model(TARGET))
    setting.bench(target, "--quantize", weights, "--phases", "block", "--repeats", 1, cached=True)
    with mock.patch.dict(os.environ, setting.weight_cache()):
        options = {"quantize": weights, "threads": setting.threads}
        models = {way: open_model(setting.pippin, target, draft=way, **options) for way in WAYS}
        for model in models.values():
            model.prepare()
    return models


def auto_draft(setting: Setting, record: Record) -> None:
    for weights in PEER_FORMS:
        models = open_models(setting, weights)
        for prompt in PROMPTS[: 1 if setting.trial else None] * len(setting.rounds(1)):
            sampling = {"temperature": 0, "max_new_tokens": setting.tokens(NEW_TOKENS)}
            generations = {draft: model.chat(prompt, **sampling) for draft, model in models.items()}
            write_in_turns(generations)
            answers = {draft: generation.result() for draft, generation in generations.items()}
            if answers["auto"].tokens != answers["none"].tokens:
                raise BenchError("the drafter auto changed an answer")
            for draft, answer in answers.items():
                record.add(draft, weights, (len(answer.tokens) - 1) / answer.decode_seconds)
