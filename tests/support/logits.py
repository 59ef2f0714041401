"""Logits from `pippin predict`, and how close they must be to an oracle's."""

import itertools
import tempfile

import numpy as np
from safetensors.numpy import load_file, save_file

from support import DATA, models

MAX_KL = {"exact": 1e-5, "fast": 5e-3}
PROSE = DATA / "prose.txt"


def predict(pippin, model, calls, *options):
    """The logits of several calls that share a state, as one array [tokens, vocabulary]."""
    with tempfile.TemporaryDirectory() as folder:
        files, outputs = [], []
        for index, inputs in enumerate(calls):
            save_file(inputs, f"{folder}/{index}.in")
            outputs.append(f"{folder}/{index}.out")
            files += ["--input", f"{folder}/{index}.in", "--output", outputs[-1]]
        pippin("predict", model, *files, *options)
        return np.concatenate([load_file(output)["logits"][0] for output in outputs])


def stateful_calls(ids, chunks, blocked=-65504):
    assert sum(chunks) == len(ids)
    for begin, end in itertools.pairwise([0, *itertools.accumulate(chunks)]):
        mask = np.where(np.arange(end) > np.arange(begin, end)[:, None], blocked, 0).astype(np.float16)
        yield {"inputIds": ids[None, begin:end], "causalMask": mask[None, None]}


def stateless_call(ids, length):
    padding = (0, length - len(ids))
    return {
        "input_ids": np.pad(ids, padding)[None],
        "attention_mask": np.pad(np.ones_like(ids), padding)[None],
        "cache_position": np.arange(length, dtype=np.int32),
    }


def assert_close(expected, actual, math):
    kl = models.mean_kl(expected, actual)
    print(f" mean KL {kl:.2g}", end=" ")
    assert kl <= MAX_KL[math]


def assert_same_bits(expected, actual):
    assert np.isfinite(expected).all()
    rows = np.flatnonzero((expected.view(np.uint32) != actual.view(np.uint32)).any(-1))
    assert not rows.size, f"{rows.size} rows differ, the first being {rows[0]}"
