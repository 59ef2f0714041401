"""A seeded sample of coremltools' own op tests, and the list of ops. tests/apple_suite/run.py runs all of them."""

import os
import re
import signal
import subprocess
import sys
from argparse import Namespace
from types import SimpleNamespace

import known
import outcomes
import pytest

import run
from support import ROOT, op_programs

# The suite has no case for the first two, and needs TensorFlow for the third.
IN_TEST_PROGRAMS = {"classify", "conv_quantized", "non_maximum_suppression"}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    process = subprocess.run([sys.executable, run.__file__, folder, "--sample", "2"], capture_output=True, text=True)
    assert "cases have run" in process.stdout, process.stdout[-2000:] + process.stderr[-2000:]
    assert sum(outcomes.read_sizes(folder).values()) == 19758
    return outcomes.read(folder)


def registered(probe):
    return set(re.findall(r"`(\w+)`", probe("op_table")().stdout))


def test_the_sample_has_only_known_failures(sample):
    assert [result for result in outcomes.failures(sample) if not known.cause(result)] == []
    assert sum(result["outcome"] == "passed" and result["predictions"] > 0 for result in sample.values()) >= 500


def test_every_op_is_run_by_a_case_that_passes(sample, probe, cached):
    covered = {op for result in sample.values() if result["outcome"] == "passed" for op in result["ops"]}
    covered |= {
        op for name in op_programs.PROGRAMS for op in op_programs.notes(op_programs.program(cached, name))["ops"]
    }
    assert registered(probe) - covered <= IN_TEST_PROGRAMS


def test_every_op_of_coremltools_is_registered(probe, cached):
    defined = set(op_programs.notes(op_programs.program(cached, "layout"))["mil_ops"])
    never_saved = {"const", "_const_symbolic", "coreml_update_state"}
    assert registered(probe) - {"write_state"} == defined - never_saved


def test_the_docs_list_the_ops_and_the_known_failures(probe):
    page = (ROOT / "docs/reference/ops.md").read_text()
    assert page.endswith(probe("op_table")().stdout), "replace the last table with what probe_op_table prints"
    assert [cause for cause in known.CAUSES if f"| {cause} |" not in page] == []


def test_a_crash_fails_one_case_and_the_run_resumes(tmp_path):
    class Crashing(run.Suite):
        def run_case(self, name, item, following):
            if name == "f#1":
                os.kill(os.getpid(), signal.SIGKILL)
            return {"outcome": "passed", "predictions": 1}

    def suite(shard=(1, 1), failures=False):
        return Crashing(Namespace(results=tmp_path, shard=shard, sample=None, seed=0, match="", failures=failures))

    items = [SimpleNamespace(nodeid=f"f[{index}]", name=f"f[{index}]") for index in range(4)]
    halves = [dict(suite((part, 2)).choose(items)) for part in (1, 2)]
    assert sorted([*halves[0], *halves[1]]) == ["f#0", "f#1", "f#2", "f#3"]
    assert suite().run_worker(sorted(suite().choose(items))) == 2
    assert sorted(dict(suite().choose(items))) == ["f#2", "f#3"]
    assert list(dict(suite(failures=True).choose(items))) == ["f#1"]
    assert outcomes.read(tmp_path)["f#1"]["reason"] == "the process ended with SIGKILL"
