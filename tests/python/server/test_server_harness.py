"""lm-evaluation-harness scores a task through the server as it does through transformers.

The harness is large, so it is not among the requirements: `pip install 'lm-eval[api]'` to run this.
"""

import json

import numpy as np
import pytest

from support.serving import COMPLETE, Server

QUESTIONS = [
    ("What is the capital of Spain?", ["Madrid", "Lisbon", "Buenos Aires"]),
    ("Which animal barks?", ["A dog", "A cat", "A goldfish"]),
    ("What is 3 + 4?", ["7", "12", "34"]),
    ("What do bees make?", ["Honey", "Milk", "Crème brûlée"]),
    ("Which is heavier than water?", ["Iron", "Air", "Cork"]),
    ("How many legs has a spider?", ["Eight", "Six", "Two"]),
    ("Which planet is nearest the sun?", ["Mercury", "Mars", "Earth"]),
    ("What is the opposite of early?", ["Late", "Soon", "Fast"]),
]


@pytest.mark.filterwarnings("ignore")
def test_a_multiple_choice_task_gets_the_same_scores(pippin, smollm, tmp_path, monkeypatch):
    for name, value in {
        "HF_HUB_OFFLINE": 1,
        "HF_DATASETS_OFFLINE": 1,
        "HF_DATASETS_CACHE": tmp_path,
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, str(value))
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.tasks import TaskManager

    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"q": q, "choices": choices, "gold": 0}) + "\n" for q, choices in QUESTIONS))
    task = {"task": "local", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(rows)}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_text": "Question: {{q}}\nAnswer:"}
    task |= {"doc_to_choice": "choices", "doc_to_target": "gold"}
    task |= {"metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}]}
    (tmp_path / "local.yaml").write_text(json.dumps(task))

    def score(kind, **arguments):
        manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
        found = lm_eval.simple_evaluate(kind, arguments, ["local"], batch_size=6, device="cpu", task_manager=manager)
        return found["results"]["local"], np.array([row["filtered_resps"] for row in found["samples"]["local"]], float)

    with Server(pippin, smollm, "--math", "exact") as server:
        ours = score(
            "local-completions", model=str(smollm), base_url=server.url + COMPLETE, tokenizer_backend="huggingface"
        )
    theirs = score("hf", pretrained=str(smollm), dtype="float32")
    print(ours[0], "largest difference:", np.abs(ours[1] - theirs[1]).max())
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], atol=0.02)
