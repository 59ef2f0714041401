"""Bulk decisions on Ray Data, beside one process of the command."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pippin import ArgumentError, Model
from pippin.ray import Decide
from support import ROOT, decision_models
from support.programs import HANG_SECONDS

ROWS = 1000
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Who?", "criteria": {"billing": None, "sales": None}},
    "upset": {"type": "noul", "instructions": "Upset?"},
}
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.fixture(scope="module")
def model(cached):
    return Model(decision_models.checkpoint(cached), threads=1)


def test_rows_come_back_once_when_a_worker_is_killed(pippin, model, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_NETWORK, "true"]).returncode:
        pytest.skip("needs a network namespace, to keep Ray on loopback")
    table, questions = tmp_path / "tickets.csv", tmp_path / "questions.json"
    with open(table, "w", newline="") as file:
        csv.writer(file).writerows([("id", "state"), *((f"{i:04}", f'Café "{i}",\nlate') for i in range(ROWS))])
    questions.write_text(json.dumps(QUESTIONS))

    paths = os.pathsep.join([str(ROOT / "python"), str(ROOT / "tests")])
    with tempfile.TemporaryDirectory() as ray_folder:  # A socket's path has to be short.
        script = [sys.executable, "-m", "support.ray_cluster", tmp_path, ray_folder]
        subprocess.run(
            [*PRIVATE_NETWORK, *script, model.path, table, questions, tmp_path / "answers"],
            # Ray gives its agents 15 s to start, which is short if each compiles its imports.
            env=os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""},
            timeout=HANG_SECONDS,
            check=True,
        )

    batches = [line.split() for line in (tmp_path / "batches").read_text().splitlines()]
    assert {worker for worker, _ in batches} > {os.readlink(tmp_path / "killed")}
    assert sum(int(rows) for _, rows in batches) > ROWS  # The lost batch was computed again.
    alone = pippin("decide", model.path, table, "--questions", questions, "--format", "csv", "--threads", 1).stdout
    expected = list(csv.DictReader(io.StringIO(alone)))
    actual = pq.read_table(tmp_path / "answers").sort_by("id").drop_columns("state").to_pylist()
    assert len(actual) == len(expected) == ROWS
    assert [{name: "" if cell is None else str(cell) for name, cell in row.items()} for row in actual] == expected
    assert len({row["upset"] for row in actual}) > ROWS * 0.9


def test_a_batch_of_bad_rows_keeps_the_schema(model):
    questions = QUESTIONS | {"level": {"type": "score", "instructions": "How bad?", "criteria": ["low", "high"]}}
    decide = Decide(model, questions)
    good = decide(pa.table({"state": ["Late again"]}))
    bad = decide(pa.table({"state": [None, "", "word " * 40000]}))
    assert bad.schema == good.schema
    assert good["level"][0].as_py() == model.system_one("Late again", questions)["answers"]["level"]["score"]
    assert bad["team"].null_count == 3
    assert bad["error"].to_pylist()[:2] == ["the state is empty"] * 2
    assert "team: max_length_exceeded" in bad["error"][2].as_py()


def test_several_columns_are_one_object(model):
    row = Decide(model, QUESTIONS, ["subject", "days"])(pa.table({"id": [1], "subject": ["Late"], "days": [3]}))
    expected = model.system_one({"subject": "Late", "days": 3}, QUESTIONS)
    assert row["upset"][0].as_py() == expected["answers"]["upset"]["noul"]


def test_mistakes_are_named(model):
    with pytest.raises(ArgumentError, match="questions.team"):
        Decide(model, {"team": {"type": "choice", "instructions": "Who?"}})
    with pytest.raises(ArgumentError, match="no column 'state'; the table has text"):
        Decide(model, QUESTIONS)(pa.table({"text": ["Late"]}))
    with pytest.raises(ArgumentError, match="name the columns that the model should read"):
        Decide(model, QUESTIONS)(pa.table({"state": ["TX"], "text": ["Late"]}))
    with pytest.raises(ArgumentError, match="the same name but for case"):
        Decide(model, QUESTIONS | {"Upset": QUESTIONS["upset"]})
    with pytest.raises(ArgumentError, match="already has a column 'team'"):
        Decide(model, QUESTIONS, "State")(pa.table({"state": ["Late"], "team": ["sales"]}))
