"""Decisions from an encoder that has seen no label."""

import csv
import json

import numpy as np
import pytest

import pippin as binding
from support import encoder_models as encoders

STATE = "I was charged twice."
TEAM = {"type": "choice", "criteria": {"card_arrival": None, "lostCard": "", "fees": "It was not free"}}


@pytest.fixture(scope="module")
def model():
    return binding.Model(encoders.tiny("roberta"))  # Its embeddings are not of length 1.


def expected(model, state, words):
    rows = model.embed([state, *words], normalize=True).astype(np.float64)
    weights = np.exp(16 * rows[1:] @ rows[0])
    return pytest.approx(weights / weights.sum(), abs=1e-9)


def test_probabilities_follow_the_cosines(model):
    questions = {
        "team": TEAM,
        "level": {"type": "score", "criteria": ["calm", "cross"]},
        "urgent": {"type": "noul", "criteria": {"false": "later", "true": "now"}},
    }
    for state in [STATE, "x", STATE]:  # The options' embeddings are kept.
        answers = model.system_one(state, questions, strict=True)["answers"]
        words = ["card arrival", "lost Card", "fees: It was not free"]
        assert list(answers["team"]["probabilities"].values()) == expected(model, state, words)
        assert list(answers["level"]["probabilities"].values()) == expected(model, state, ["calm", "cross"])
        assert [1 - answers["urgent"]["noul"], answers["urgent"]["noul"]] == expected(model, state, ["later", "now"])


def test_kept_options_do_not_depend_on_earlier_requests(model):
    questions = {"q": {"type": "choice", "criteria": {"a </s> b": None, "x": None}}}
    plain, parsed, again = (model.system_one("x", questions, parse_special=flag) for flag in [False, True, False])
    assert plain == again != parsed


@pytest.mark.parametrize(
    ("state", "question", "code", "message"),
    [
        (STATE, {"type": "noul", "instructions": "Urgent?"}, "invalid_question", "describe both true and false"),
        ("x " * 40, TEAM, "max_length_exceeded", "limit"),
        (STATE, {"type": "choice", "criteria": {"a": "x " * 40}}, "max_length_exceeded", "the option 'a'"),
    ],
    ids=["noul", "state", "option"],
)
def test_what_it_cannot_answer(model, state, question, code, message):
    assert model.system_one(state, {"q": question})["answers"]["q"]["error"] == code
    with pytest.raises(binding.ArgumentError, match=message):
        model.system_one(state, {"q": question}, strict=True)


def test_rows_of_a_table_get_what_they_get_alone(pippin, model, tmp_path):
    states, questions = [f"x {i}" for i in range(300)], {"team": TEAM, "again": TEAM}
    (tmp_path / "q.json").write_text(json.dumps(questions))
    (tmp_path / "t.csv").write_text("\n".join(["text", *states]))
    lines = pippin("decide", model.path, tmp_path / "t.csv", "--questions", tmp_path / "q.json").stdout.splitlines()
    assert [json.loads(line)["answers"] for line in lines] == [
        model.system_one(s, questions)["answers"] for s in states
    ]


def test_minilm_routes_tickets_by_the_intents_names(pippin, shared, tmp_path):
    table = shared / "data/banking77/test.csv"
    with table.open(newline="") as file:
        labels = [row["category"] for row in csv.DictReader(file)]
    (tmp_path / "q.json").write_text(
        json.dumps({"intent": {"type": "choice", "criteria": dict.fromkeys(sorted(labels))}})
    )
    options = ["--questions", tmp_path / "q.json", "--state-column", "text"]
    lines = pippin("decide", encoders.published(encoders.MINILM), table, *options).stdout.splitlines()
    found = [json.loads(line)["answers"]["intent"]["choice"] for line in lines]
    print(accuracy := np.mean(np.array(found) == np.array(labels)))
    assert accuracy >= 0.62
