"""The Python package, beside the command. The fixture `pippin` is the command."""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import pippin as api
from pippin import ArgumentError, Model
from support import ROOT, decision_models, models
from support.mock_hub import NAME, MockHub, content_of

TINY = ROOT / "tests/data/tiny.mlpackage"
ROWS = np.arange(24, dtype=np.float32).reshape(3, 8) / 4
GREEDY = {"temperature": 0, "max_new_tokens": 24}
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Who replies?", "criteria": {"billing": "Payments", "café": None}},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": ["low", "medium", "high"]},
}


@pytest.fixture
def tiny():
    return Model(TINY, threads=1)


@pytest.fixture(scope="module")
def llama(cached):
    return Model(models.checkpoint(cached, "llama"), threads=1)


@pytest.fixture(scope="module")
def kai(cached):
    return Model(decision_models.checkpoint(cached), threads=1)


def test_an_int8_cache_is_smaller_and_survives_pickling(pippin, cached, llama):
    folder = models.checkpoint(cached, "llama")
    model = pickle.loads(pickle.dumps(Model(folder, threads=1, kv_cache="int8")))
    report = pippin.json("inspect", folder, "--kv-cache", "int8")
    assert model.inspect()["state_bytes"] == report["state_bytes"] < llama.inspect()["state_bytes"]
    assert model.make_state().read("keyCache").dtype == np.int8
    with pytest.raises(ArgumentError, match="has no KV cache"):
        Model(decision_models.checkpoint(cached), kv_cache="int8")


@pytest.mark.quick
class TestPredict:
    def test_a_state_carries_over_as_for_the_command(self, pippin, tiny, tmp_path):
        save_file({"rows": ROWS}, tmp_path / "in")
        calls = [word for i in "12" for word in ("--input", tmp_path / "in", "--output", tmp_path / i)]
        pippin("predict", TINY, *calls, "--threads", 1)
        state = tiny.make_state()
        for call in "12":
            joined = tiny.predict({"rows": ROWS}, state)["joined"]
            np.testing.assert_array_equal(joined, load_file(tmp_path / call)["joined"], strict=True)
        np.testing.assert_array_equal(state.read("total"), joined[-1:])
        state.write("total", np.zeros((1, 4)))
        np.testing.assert_array_equal(
            tiny.predict({"rows": ROWS}, state)["joined"], load_file(tmp_path / "1")["joined"]
        )

    @pytest.mark.parametrize(
        "rows",
        [ROWS.tolist(), ROWS.astype(">f8"), np.asfortranarray(ROWS, np.float16), np.repeat(ROWS, 2, axis=1)[:, ::2]],
        ids=["list", "big-endian", "column-major", "strided"],
    )
    def test_any_layout_is_read(self, tiny, rows):
        np.testing.assert_array_equal(tiny.predict({"rows": rows})["joined"], tiny.predict({"rows": ROWS})["joined"])

    def test_the_model_describes_itself(self, pippin, tiny):
        assert (tiny.functions, tiny.context, tiny.threads) == (["shift", "step"], None, 1)
        rows = tiny.inputs["rows"]
        assert (rows.dtype, rows.lower, rows.upper) == ("float16", (1, 8), (16, 8))
        assert tiny.states["total"].shape == (1, 4)
        assert (tiny.metadata("purpose"), tiny.metadata("other")) == ("reader tests", None)
        assert tiny.inspect() == pippin.json("inspect", TINY)
        assert tiny.predict({"grid": np.zeros((5, 12))}, function="shift")["shifted"].shape == (5, 12)
        assert pippin("--version").stdout == f"pippin {api.version()}\n"

    @pytest.mark.parametrize(
        ("inputs", "words"),
        [
            ({"row": ROWS}, ["row is unknown", "takes rows"]),
            ({}, ["rows"]),
            ({"rows": ROWS[:, :7]}, ["rows", "[3, 7]", "[1, 8] to [16, 8]"]),
            ({"rows": ROWS[0]}, ["rows", "[8]", "[1, 8] to [16, 8]"]),
            ({"rows": [["a"] * 8]}, ["rows", "<U1", "expected an array of floats"]),
            ({"rows": ROWS.astype(complex)}, ["rows", "complex128", "expected"]),
        ],
    )
    def test_a_wrong_input_is_told_what_was_expected(self, tiny, inputs, words):
        with pytest.raises(ArgumentError) as raised:
            tiny.predict(inputs)
        assert all(word in str(raised.value) for word in words), raised.value

    def test_a_wrong_state_is_refused(self, tiny):
        with pytest.raises(ArgumentError, match="another model"):
            tiny.predict({"rows": ROWS}, Model(TINY, threads=1).make_state())
        with pytest.raises(ArgumentError, match=r"\[1, 4\], not \[4\]"):
            tiny.make_state().write("total", np.zeros(4))
        with pytest.raises(ArgumentError, match="no state sum"):
            tiny.make_state().read("sum")

    def test_each_status_has_its_exception(self, tiny, tmp_path):
        with pytest.raises(OSError, match="absent"):
            Model(tmp_path / "absent")
        (tmp_path / "x.mlpackage").mkdir()
        (tmp_path / "x.mlpackage/Manifest.json").write_text("{")
        with pytest.raises(api.FormatError, match="Manifest.json"):
            Model(tmp_path / "x.mlpackage")
        with pytest.raises(api.UnsupportedError):
            tiny.generate([1], text=False)
        for wrong in ({"math": "slow"}, {"context": -1}, {"threads": 1 << 32}, {"function": "step\0"}):
            with pytest.raises(ArgumentError):
                Model(TINY, **wrong)

    def test_results_and_states_outlive_a_closed_model(self):
        with Model(TINY, threads=1) as model:
            state = model.make_state()
            joined = model.predict({"rows": ROWS}, state)["joined"]
        with pytest.raises(ArgumentError, match="closed"):
            model.predict({"rows": ROWS})
        del model
        gc.collect()
        np.testing.assert_array_equal(state.read("total"), joined[-1:])

    def test_closing_waits_for_other_threads(self):
        def predict_until_closed(model, started):
            expected = model.predict({"rows": ROWS})["joined"]
            started.wait()
            with pytest.raises(ArgumentError, match="closed"):
                while True:
                    assert (model.predict({"rows": ROWS}, model.make_state())["joined"] == expected).all()

        with ThreadPoolExecutor(3) as pool:
            for _ in range(10):
                model, started = Model(TINY, threads=1), threading.Barrier(4)
                jobs = [pool.submit(predict_until_closed, model, started) for _ in range(3)]
                started.wait()
                model.close()
                for job in jobs:
                    job.result()

    def test_a_pickle_is_a_reference(self, monkeypatch, tmp_path):
        monkeypatch.chdir(TINY.parent)
        pickled = pickle.dumps(Model(TINY.name, function="shift", threads=1))
        monkeypatch.chdir(tmp_path)
        assert list(pickle.loads(pickled).inputs) == ["grid"]
        assert len(pickled) < 400 + len(str(TINY))

    def test_a_forked_child_is_told_to_reopen(self):
        script = f"""if True:
            import os, pickle, pippin
            model = pippin.Model({str(TINY)!r}, threads=2)
            if os.fork() == 0:
                try:
                    model.prepare()
                except pippin.Error as error:
                    print(error)
                model = pickle.loads(pickle.dumps(model))
                print(model.predict({{"rows": [[0] * 8]}})["joined"].shape)
            else:
                os.wait()
        """
        result = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "python", text=True, capture_output=True)
        assert "fork" in result.stdout and "(2, 4)" in result.stdout, result.stderr


def test_chat_streams_the_commands_answer(pippin, llama):
    sampling = ["--temperature", 0.9, "--top-k", 20, "--seed", 7, "--max-new-tokens", 24]
    expected = pippin.json("run", llama.path, "Hello", *sampling, "--threads", 1)
    generation = llama.chat("Hello", temperature=0.9, top_k=20, seed=7, max_new_tokens=24)
    pieces = list(generation)
    result = generation.result()
    assert len(pieces) > 1 and "".join(pieces) == result.text
    for name in ("text", "tokens", "prompt_tokens", "finish_reason"):
        assert getattr(result, name) == expected[name]


def test_text_is_tokenized_as_by_tokenizers(llama):
    text = "<|im_start|>Grüße, \0 wörld"
    ids = Tokenizer.from_file(f"{llama.path}/tokenizer.json").encode(text).ids
    assert llama.tokenize(text) == ids
    assert llama.detokenize(ids) == text
    assert llama.generate(text, **GREEDY).result().tokens == llama.generate(ids, text=False, **GREEDY).result().tokens


def test_options_reach_the_sampler(llama):
    plain = llama.generate([5, 6], top_logprobs=3, **GREEDY).result()
    assert [max(row, key=row.get) for row in plain.top_logprobs] == plain.tokens
    assert [max(row.values()) for row in plain.top_logprobs] == plain.logprobs
    letter = llama.tokenize("a")[-1]
    assert llama.generate([5, 6], logit_bias={letter: 100}, **GREEDY).result().text == "a" * 24
    stopped = llama.generate([5, 6], logit_bias={letter: 100}, stop="aa", **GREEDY).result()
    assert (stopped.text, stopped.finish_reason) == ("", "stop")
    with pytest.raises(TypeError, match="max_tokens.*max_new_tokens"):
        llama.generate([5], max_tokens=3)
    with pytest.raises(ArgumentError, match="32 bits"):
        llama.generate([(1 << 32) + 5])


def test_old_turns_are_dropped_only_when_asked(llama):
    model = Model(llama.path, context=64, threads=1)
    turns = [{"role": role, "content": "Hello"} for role in ["user", "assistant"] * 10 + ["user"]]
    with pytest.raises(api.LimitError):
        model.chat(turns)
    assert len(model.chat(turns, truncate=True, **GREEDY).result().prompt_tokens) <= 40


def test_generations_interleave_stop_early_and_reuse_the_cache(llama):
    prompts = [models.random_tokens(40, seed) for seed in range(4)]
    expected = [llama.generate(prompt, **GREEDY).result() for prompt in prompts]
    with llama.generate(prompts[0], **GREEDY) as first:
        piece = next(first)
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda prompt: llama.generate(prompt, **GREEDY).result(), prompts)
        assert [each.tokens for each in results] == [each.tokens for each in expected]
    assert first.result().finish_reason == "cancelled" and expected[0].text.startswith(piece)
    assert llama.generate(prompts[0], **GREEDY).result().cached_tokens == 39


def test_system_one_gives_the_commands_reply(pippin, kai):
    request = {"state": {"subject": "Charged twice", "days": 3}, "questions": QUESTIONS}
    expected = pippin.json("decide", kai.path, "--threads", 1, input=json.dumps(request))
    assert kai.is_decision and kai.system_one(**request) == expected
    assert kai.system_one({"subject": "Charged twice", "days": np.int64(3)}, QUESTIONS) == expected
    assert kai.system_one("x", {"q": {"type": "noul"}})["answers"]["q"]["error"] == "invalid_question"
    with pytest.raises(ArgumentError, match="questions.q"):
        kai.system_one("x", {"q": {"type": "noul"}}, strict=True)


def test_convert_and_validate_do_what_the_commands_do(pippin, llama, tmp_path):
    ours, theirs, stages = tmp_path / "ours/m.mlpackage", tmp_path / "theirs/m.mlpackage", set()
    options = {"quantize": "int8", "max_context_length": 64, "threads": 1}
    api.convert(llama.path, ours, progress=lambda stage, done, total: stages.add(stage), **options)
    pippin("convert", llama.path, "--output", theirs, "--quantize", "int8", "--max-context-length", 64, "--threads", 1)
    assert content_of(ours) == content_of(theirs) and stages == {"check", "write"}

    report = api.validate(ours, against=llama.path, max_tokens=64, threads=1)
    expected = pippin.run("validate", ours, "--against", llama.path, "--tokens", 64, "--threads", 1, "--json")
    assert report["mean_kl"] == json.loads(expected.stdout)["mean_kl"] > 0
    assert not api.validate(ours, against=llama.path, max_tokens=64, max_kl=0, threads=1)["ok"]


def test_an_exception_in_progress_undoes_a_conversion(llama, tmp_path):
    with pytest.raises(ZeroDivisionError):
        api.convert(llama.path, tmp_path / "m.mlpackage", threads=1, progress=lambda stage, *_: 1 / (stage != "write"))
    assert not list(tmp_path.iterdir())


def test_a_hub_name_is_pulled_and_pickled_with_its_commit(llama, tmp_path, monkeypatch):
    with MockHub() as hub:
        for name, value in hub.environment(str(tmp_path)).items():
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, value)
        commit = hub.publish(content_of(Path(llama.path)))
        api.pull(NAME, files="tokenizer")
        assert not hub.downloads(".safetensors")
        pickled = pickle.dumps(Model(NAME, threads=1))
        hub.publish({"config.json": b"{}"})
        model = pickle.loads(pickled)
        assert commit in model.path
        assert model.chat("Hi", **GREEDY).result().tokens == llama.chat("Hi", **GREEDY).result().tokens
        with pytest.raises(api.FileError, match="owner/absent"):
            Model("owner/absent")


class TestCtrlC:
    """The signal is sent as a call enters the library, and the call is held there until the test lets it go on."""

    @pytest.fixture
    def interrupt(self, monkeypatch):
        def at(name, release):
            library = api._library.library()
            function, statuses, returned = getattr(library, f"pippin_{name}"), [], threading.Event()

            def interrupted(*arguments):
                monkeypatch.undo()
                os.kill(os.getpid(), signal.SIGINT)
                release()
                statuses.append(function(*arguments))
                returned.set()
                return statuses[0]

            monkeypatch.setattr(library, f"pippin_{name}", interrupted)
            return statuses, returned

        previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
        yield at
        signal.signal(signal.SIGINT, previous)

    @pytest.mark.parametrize("name", ["predict", "model_prepare", "sessions_step"])
    def test_a_call_that_cannot_stop_is_left_behind(self, interrupt, tiny, llama, name):
        call = {
            "predict": lambda: tiny.predict({"rows": ROWS}),
            "model_prepare": tiny.prepare,
            "sessions_step": lambda: llama.generate([9, 8, 7], **GREEDY).result(),
        }[name]
        gate = threading.Event()
        statuses, returned = interrupt(name, gate.wait)
        with pytest.raises(KeyboardInterrupt):
            call()
        call()
        tiny.close()
        assert not statuses
        gate.set()
        returned.wait()
        assert statuses == [0]

    @pytest.mark.parametrize("name", ["decide", "convert", "validate"])
    def test_a_call_that_can_stop_is_cancelled(self, interrupt, monkeypatch, kai, llama, tmp_path, name):
        call = {
            "decide": lambda: kai.system_one("Late", QUESTIONS),
            "convert": lambda: api.convert(llama.path, tmp_path / "m.mlpackage", threads=1),
            "validate": lambda: api.validate(TINY, threads=1),
        }[name]
        watchers, run = [], api._interrupt.Watcher.run
        monkeypatch.setattr(api._interrupt.Watcher, "run", lambda self, work: watchers.append(self) or run(self, work))
        statuses, _ = interrupt(name, lambda: watchers[0]._stop.wait())
        with pytest.raises(KeyboardInterrupt):
            call()
        assert [api.errors.BY_STATUS[status] for status in statuses] == [api.CancelledError]
        assert not list(tmp_path.iterdir())
        assert call()
