"""A checkpoint that follows a script. Its layer adds nothing, and its head ranks the successors of the last token.

Its template ends in a cue. Asked about the weather with tools at hand, it calls `get_weather` for Rome and for Oslo.
Otherwise it says ANSWER, or where a grammar forbids that, REPORT or the calls. It reasons when told to.
"""

import json
from itertools import pairwise

import numpy as np
from safetensors.numpy import save_file

from support import small_checkpoints as small
from support import tensor_shapes

WIDTH = 288
END = "<|im_end|>"
WORDS = ["It is ", "**sunny**", " in Rome."]
OBJECT = ['{"city": "Rome", ', '"degrees": 21}']
THOUGHTS = ["Let me ", "think it ", "over."]
FIRST_CALL = ["<tool_call>", '[{"name": "get_', 'weather", "arguments": {"ci', 'ty": "Ro', 'me"}}']
SECOND_CALL = [', {"name": "get_weather", "arguments": {"city": "Os', 'lo"}}', "]</tool_call>"]
ANSWER, REPORT, REASONING = "".join(WORDS), json.loads("".join(OBJECT)), "".join(THOUGHTS)
# An earlier chain wins where a grammar allows both.
CHAINS = [
    ["<|call|>", *FIRST_CALL, *SECOND_CALL, END],
    [FIRST_CALL[-1], SECOND_CALL[-1]],
    ["<think>", *THOUGHTS, "</think>"],
    *([cue, *rest, END] for rest in (WORDS, OBJECT) for cue in ("<|answer|>", "</think>")),
    *([cue, FIRST_CALL[0]] for cue in ("<|answer|>", "</think>")),
]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% set last = messages[-1].content %}"
    "{% if enable_thinking %}<think>"
    "{% elif '<tools>' in messages[0].content and 'weather' in last and '<tool_response>' not in last %}<|call|>"
    "{% else %}<|answer|>{% endif %}{% endif %}"
)


def add_tokens(folder, texts, special):
    """Adds to the tokenizer of `small_checkpoints`, and returns the ids of all added tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    for text in texts:
        if all(text != token["content"] for token in added):
            added.append({**added[0], "id": added[-1]["id"] + 1, "content": text, "special": special})
    small.write_json(folder / "tokenizer.json", tokenizer)
    return {token["content"]: token["id"] for token in added}


def checkpoint(folder):
    config = small.CONFIG | {"hidden_size": WIDTH, "vocab_size": WIDTH, "tie_word_embeddings": False}
    small.write_json(folder / "config.json", config | {"max_position_embeddings": 4096})
    small.write_tokenizer(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    ids = add_tokens(folder, [piece for chain in CHAINS for piece in chain], special=False)
    head = np.zeros((WIDTH, WIDTH))
    head[ids[END]] = 1
    for rank, chain in reversed(list(enumerate(CHAINS))):
        for before, after in pairwise(chain):
            head[ids[after], ids[before]] = 20 - rank
    shapes = tensor_shapes.language_model(config)
    weights = {name: np.ones(shape) if len(shape) == 1 else np.zeros(shape) for name, shape in shapes.items()}
    weights |= {"model.embed_tokens.weight": np.eye(WIDTH), "lm_head.weight": head}
    save_file({name: values.astype(np.float16) for name, values in weights.items()}, folder / "model.safetensors")
    return folder
