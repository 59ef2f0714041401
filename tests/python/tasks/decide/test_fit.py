"""`pippin fit`, and `decide`, `eval` and `serve` on what it writes. The encoder is tiny, with random weights."""

import csv
import io
import json
import random
import re

import numpy as np
import pytest
import typesafe_sdk
from scipy import optimize, special, stats
from sklearn import metrics

import pippin as binding
from support import encoder_models
from support.serving import Server

WORDS = {"<b>": "one card", "Cash": "was charged", "late": "for transfer"}
COLUMNS = ["--state-column", "text", "--label-column", "team", "--label-column", "urgent", "--label-column", "stars"]


def make_rows(count, seed):
    source = random.Random(seed)
    for _ in range(count):
        team, urgent, stars = source.choice(list(WORDS)), source.random() < 0.5, source.randint(1, 3)
        text = f"{WORDS[team]} {'twice ' * urgent}{'x ' * stars}{source.choice('abc')} {source.choice('defghi')}"
        team = team if source.random() < 0.85 else source.choice(list(WORDS))
        yield {"day": "Monday", "text": text, "team": team, "urgent": "yes" if urgent else "No", "stars": stars}


def as_csv(rows):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


TRAIN, TEST = list(make_rows(300, 1)), list(make_rows(120, 2))


@pytest.fixture(scope="module")
def encoder():
    return encoder_models.tiny("bert")


@pytest.fixture(scope="module")
def fit(pippin, encoder):
    return lambda folder, text, *more, run=pippin.json: run("fit", encoder, "-", "--output", folder, *more, input=text)


@pytest.fixture(scope="module")
def fitted(fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted") / "router"
    return folder, fit(folder, as_csv(TRAIN), *COLUMNS, "--threads", 1)


@pytest.fixture(scope="module")
def answers(pippin, fitted):
    printed = pippin("decide", fitted[0], "-", input=as_csv(TEST)).stdout
    return [json.loads(line)["answers"] for line in printed.splitlines()]


def test_the_head_is_the_optimum_that_scipy_finds(fitted, answers, shared_library):
    """Of the objective in src/learning/regression.h, on a question that has no named options."""
    found = fitted[1]["questions"]["stars"]
    with binding.Model(fitted[0]) as model:
        x, unseen = (model.embed([row["text"] for row in rows]).astype(float) for rows in (TRAIN, TEST))
    y, (count, width) = np.array([row["stars"] - 1 for row in TRAIN]), x.shape
    mean, scale = x.mean(0), np.sqrt(x.var(0).sum())
    x, unseen = (x - mean) / scale, (unseen - mean) / scale
    spread = x - np.stack([x[y == k].mean(0) for k in range(3)])[y]
    within, shrinkage = spread.T @ spread, 1 + 6 * width / count
    metric = np.diag([0.0] * width + [0.01])
    metric[:-1, :-1] = (within * width / (within.trace() + count / 1000) + shrinkage * np.eye(width)) / (1 + shrinkage)
    x, unseen = (np.c_[rows, np.ones(len(rows))] for rows in (x, unseen))

    def objective(flat):
        w = flat.reshape(-1, 3)
        logs, pull = special.log_softmax(x @ w, 1), found["penalty"] * metric @ w
        return (w * pull).sum() / 2 - logs[range(count), y].sum(), (x.T @ (np.exp(logs) - np.eye(3)[y]) + pull).ravel()

    best = optimize.minimize(objective, np.zeros(3 * width + 3), jac=True, method="L-BFGS-B").x.reshape(-1, 3)
    wanted = special.softmax(unseen @ best / found["temperature"], 1)
    got = np.array([list(answer["stars"]["probabilities"].values()) for answer in answers])
    assert np.abs(got - wanted).mean() < 0.005 and wanted.std() > 0.1


def test_the_labels_make_the_questions(fitted, answers):
    questions = fitted[1]["questions"]
    assert [(q["type"], q["options"]) for q in questions.values()] == [("choice", 3), ("noul", 2), ("score", 3)]
    assert answers[0]["stars"]["legend"] == {"0": "1", "1": "2", "2": "3"}
    assert np.mean([a["team"]["choice"] == row["team"] for a, row in zip(answers, TEST, strict=True)]) > 0.7
    assert (
        np.mean([(a["urgent"]["noul"] > 0.5) == ("twice" in r["text"]) for a, r in zip(answers, TEST, strict=True)])
        > 0.7
    )


def test_neither_threads_nor_the_order_of_rows_change_a_byte(fit, fitted, tmp_path):
    fit(tmp_path / "router", as_csv(TRAIN[::-1]), *COLUMNS, "--threads", 3)
    files = [path.relative_to(fitted[0]) for path in fitted[0].rglob("*") if path.is_file()]
    assert files and [f for f in files if (tmp_path / "router" / f).read_bytes() != (fitted[0] / f).read_bytes()] == []


def test_copies_of_a_row_do_not_vouch_for_each_other(fit, tmp_path):
    source = random.Random(3)
    rows = [{"text": " ".join(source.choices("abcdefgh", k=5)), "label": source.choice("AB")} for _ in range(30)]
    found = fit(tmp_path, as_csv(rows * 8), "--label-column", "label")["questions"]["label"]
    assert found["count"] == 240 and found["accuracy"] < 0.75


def test_odd_labels_are_named(fit, tmp_path):
    rows = [{"text": row["text"], "team": row["team"]} for row in TRAIN[:60]]
    odd = [("a", "CASH"), ("b", "once"), ("c", "late"), ("c", " Cash "), ("d", "")]
    rows = [{"text": text, "team": team} for text, team in odd] + rows
    found = fit(tmp_path, as_csv(rows), "--label-column", "team")["questions"]["team"]
    notices = "\n".join(found["notices"])
    assert (found["options"], found["count"]) == (4, 64)
    for part in ["'CASH' (first on line 2) differs", "'once' is rare, with 1 row,", "lines 5 and 4", "left out: 1"]:
        assert part in notices


def test_questions_describe_the_labels(pippin, fit, tmp_path):
    levels = ["calm", "cross", "furious"]
    (path := tmp_path / "q.json").write_text(json.dumps({"mood": {"instructions": "How?", "criteria": levels}}))
    text = "".join(json.dumps({"text": r["text"], "mood": levels[r["stars"] - 1]}) + "\n" for r in TRAIN[:60])
    fit(tmp_path / "model", text, "--questions", path, "--truncate")
    reply = pippin.json("decide", tmp_path / "model", input=json.dumps({"state": "x " * 5000}))
    assert list(reply["answers"]["mood"]["legend"].values()) == levels
    other = {"state": "x", "questions": {"mood": {"type": "score", "instructions": "Why?", "criteria": levels}}}
    assert "other instructions" in pippin.fails("decide", tmp_path / "model", input=json.dumps(other))
    assert pippin.json("eval", tmp_path / "model", "-", input=text)["score"]["count"] == 60
    error = fit(tmp_path / "other", text.replace("calm", "fine"), "--questions", path, run=pippin.fails)
    assert "the label 'fine' is none of its options" in error


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([f"{c},a" for c in "abcdef"], "every label is 'a'"),
        (["a,a", "b,b"], "needs at least 5"),
        (["a,", "b,"], "no row has a label"),
        ([f"a,k{i}" for i in range(256)], "more than 255 different labels"),
        ([*(f"{c},{c}" for c in "abcde"), "x " * 5000 + ",a"], "line 7: .* --truncate"),
        ([*(f"{c},{c}" for c in "abcde"), "a,b,c"], "1 of 6 rows had errors"),
    ],
)
def test_mistakes_write_nothing(pippin, fit, tmp_path, rows, message):
    error = fit(tmp_path / "out", "\n".join(["text,team", *rows]), "--label-column", "team", run=pippin.fails)
    assert re.search(message, error) and not (tmp_path / "out").exists()


def test_a_model_is_not_replaced_unasked(pippin, fit, fitted):
    assert "--force" in fit(fitted[0], as_csv(TEST), *COLUMNS, run=pippin.fails)


def test_another_question_is_refused(pippin, fitted):
    team = {"type": "choice", "criteria": dict.fromkeys(WORDS)}
    for questions, message in [
        ({"topic": team}, "only the questions that it was fitted to: team, urgent, stars"),
        ({"urgent": team}, "as a noul"),
        ({"team": team | {"criteria": {"late": None}}}, "1 of the 3 options"),
        ({"team": team | {"criteria": {"sales": None}}}, "not fitted to the option 'sales'"),
    ]:
        assert message in pippin.fails("decide", fitted[0], input=json.dumps({"state": "x", "questions": questions}))
    assert "tokens" in pippin.fails("decide", fitted[0], input=json.dumps({"state": "x " * 5000}))


def test_the_server_and_python_answer_as_the_command_does(pippin, fitted, answers, shared_library, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    state, wanted = TEST[0]["text"], answers[0]
    questions = {
        "urgent": typesafe_sdk.Noul(instructions="Is it urgent?", criteria={"true": "Now", "false": "Later"}),
        "team": typesafe_sdk.Choice(criteria=dict.fromkeys(reversed(WORDS))),
    }
    with Server(pippin, fitted[0]) as server, typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="x") as client:
        reply = client.system_one(state, questions)
        assert server.json("/v1/systemone", {"state": state})["answers"] == wanted
    assert reply.nouls["urgent"].noul == wanted["urgent"]["noul"]
    assert reply.choices["team"].probabilities == pytest.approx(wanted["team"]["probabilities"], rel=1e-12)
    with binding.Model(fitted[0]) as model:
        assert model.system_one(state)["answers"] == wanted


def test_the_release_validates(pippin, fitted, encoder):
    report = pippin.json("validate", fitted[0], "--against", encoder)
    assert report["ok"]


def test_coremltools_rebuilds_the_package_and_numpy_runs_it_in_fp16(fitted, answers):
    from support.mil_evaluator import Evaluator, load_program

    with binding.Model(fitted[0]) as model:
        inputs, program = {"input_ids": np.array([model.tokenize(TEST[0]["text"])])}, load_program(model.path)
    logits = Evaluator(program, fp16=True).predict(inputs)["logits"][0]
    assert special.softmax(logits[:3]) == pytest.approx(list(answers[0]["team"]["probabilities"].values()), abs=0.02)
    assert special.softmax(logits[3:5])[1] == pytest.approx(answers[0]["urgent"]["noul"], abs=0.02)


def test_evals_figures_are_those_of_scikit_learn(pippin, fitted, answers, tmp_path):
    more = ["--target-accuracy", 0.9, "--report", tmp_path / "report.html"]
    report = pippin.json("eval", fitted[0], "-", *more, input=as_csv(TEST))
    found, labels = report["by_question"]["team"], list(answers[0]["team"]["probabilities"])
    truth, given = [row["team"] for row in TEST], [answer["team"]["choice"] for answer in answers]
    p = np.array([max(answer["team"]["probabilities"].values()) for answer in answers])
    right = np.equal(truth, given)
    interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    assert list(found["interval"].values()) == pytest.approx(list(interval)) and report["all"]["count"] == 360
    precision, recall, _, count = metrics.precision_recall_fscore_support(truth, given, labels=labels)
    for key, wanted in [("precision", precision), ("recall", recall), ("count", count)]:
        assert [found["labels"][label][key] for label in labels] == pytest.approx(wanted)
    matrix = metrics.confusion_matrix(truth, given, labels=labels)
    wrong = {
        (a, b): matrix[i, j] for i, a in enumerate(labels) for j, b in enumerate(labels) if i != j and matrix[i, j]
    }
    assert {(c["label"], c["answer"]): c["count"] for c in found["confusions"]} == wrong != {}
    assert found["confusions"][0]["count"] == max(wrong.values())
    gaps = np.bincount(np.ceil(p * 15).astype(int), p - right)
    assert found["calibration_error"] == pytest.approx(np.abs(gaps).sum() / len(p))
    threshold = min(t for t in p if right[p >= t].mean() >= 0.9)
    assert [found["automation"][key] for key in ["threshold", "count"]] == [threshold, (p >= threshold).sum()]
    stars = [max(a["stars"]["probabilities"], key=a["stars"]["probabilities"].get) for a in answers]
    assert report["score"]["correct"] == sum(int(s) + 1 == row["stars"] for s, row in zip(stars, TEST, strict=True))

    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg class='matrix'") == page.count("<svg class='reliability'") == 3 and "<b>" not in page
    assert f"{matrix[0, 0]} of &#60;b&#62; answered as &#60;b&#62;" in page


def test_eval_finds_its_labels_or_says_so(pippin, fitted, encoder, tmp_path):
    assert "no label matches" in pippin.fails("eval", fitted[0], "-", input="text,team\na,x\nb,y\n")
    assert "give --label-column" in pippin.fails("eval", fitted[0], "-", input="text,x\na,late\n")
    (path := tmp_path / "q.json").write_text(json.dumps({"q": {"type": "choice", "criteria": dict.fromkeys(WORDS)}}))
    command = ["eval", encoder, "-", "--questions", path, "--label-column", "answer"]
    assert "on 1 rows" in pippin(*command, input="text,answer\na, LATE\nb,\n").stdout
