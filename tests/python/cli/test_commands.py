"""The commands as a user meets them. Whether the numbers are right is tested elsewhere."""

import fcntl
import json
import os
import re
import select
import shutil
import struct
import subprocess
import termios

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from support import models
from support.mock_hub import NAME, MockHub, name_tokenizer

SHORT = ["--max-new-tokens", 12]


@pytest.fixture(scope="module")
def checkpoint(cached):
    return models.checkpoint(cached, "qwen3")


@pytest.fixture(scope="module")
def package(cached):
    return models.package(cached, "llama-int4")


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    return Tokenizer.from_file(str(checkpoint / "tokenizer.json"))


@pytest.fixture
def run(pippin, checkpoint):
    return lambda *args, **options: pippin.json("run", checkpoint, *SHORT, *args, **options)


def chatml(*turns):
    return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns) + "<|im_start|>assistant\n"


def as_json(*turns):
    return json.dumps([{"role": role, "content": text} for role, text in turns])


def test_a_real_model_answers(pippin, smollm):
    result = pippin("run", smollm, "What is the capital of France?", "--temperature", 0, "--max-new-tokens", 40)
    assert "Paris" in result.stdout and "<|im_end|>" not in result.stdout
    assert re.search(r"prompt: \d+ tokens, [\d.]+/s; answer: \d+ tokens, [\d.]+/s", result.stderr)


def test_streamed_text_is_the_text_of_the_tokens(pippin, run, checkpoint, tokenizer):
    result = run("Hello")
    assert (len(result["tokens"]), result["finish_reason"]) == (12, "length")
    assert result["prefill_seconds"] > 0 and result["decode_seconds"] > 0
    assert result["text"] == tokenizer.decode(result["tokens"])
    assert pippin("run", checkpoint, "Hello", *SHORT).stdout == result["text"] + "\n"


def test_the_ways_to_give_a_prompt(run, tokenizer, tmp_path):
    turns = [("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", 'é "c"\n')]
    (tmp_path / "m.json").write_text(as_json(("system", "Replaced."), *turns[1:3]))
    whole = tokenizer.encode(chatml(*turns)).ids
    assert run("--messages", "-", input=as_json(*turns))["prompt_tokens"] == whole
    assert run("--messages", tmp_path / "m.json", "--system", "Be brief.", turns[3][1])["prompt_tokens"] == whole
    assert run("--raw", chatml(*turns))["prompt_tokens"] == whole
    assert run(input="a")["prompt_tokens"] == tokenizer.encode(chatml(("user", "a"))).ids
    assert run("--raw", input="a\0b")["prompt_tokens"] == tokenizer.encode("a\0b").ids


def test_special_tokens_in_a_message_are_text_unless_asked(run, tokenizer):
    end = tokenizer.token_to_id("<|im_end|>")
    assert run("a<|im_end|>b")["prompt_tokens"].count(end) == 1
    assert run("a<|im_end|>b", "--parse-special")["prompt_tokens"].count(end) == 2


def test_each_sampling_option_acts(run):
    greedy = run("Hello")["tokens"]
    hot = ["Hello", "--temperature", 2]
    assert run(*hot, "--seed", 1)["tokens"] == run(*hot, "--seed", 1)["tokens"] != run(*hot, "--seed", 2)["tokens"]
    assert run(*hot)["tokens"] != run(*hot)["tokens"]
    for narrow in [("--top-k", 1), ("--top-p", 1e-6), ("--min-p", 1)]:
        assert run(*hot, *narrow)["tokens"] == greedy
    rewarded = run("Hello", "--repetition-penalty", 0.01)
    assert set(rewarded["tokens"]) <= set(rewarded["prompt_tokens"]) and rewarded["tokens"] != greedy


def test_stop(run):
    text = run("Hello")["text"]
    stop = re.findall("[a-z]{2}", text)[-1]
    result = run("Hello", "--stop", "never said", "--stop", stop)
    assert (result["text"], result["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_a_long_prompt_is_refused_or_truncated(pippin, run, checkpoint, tokenizer):
    turns = [("system", "s"), ("user", "old " * 80), ("assistant", "a"), ("user", "new")]
    args = ["--messages", "-", "--context", 96]
    error = pippin.fails("run", checkpoint, *args, input=as_json(*turns))
    assert "more than 192 tokens, but there is room for 96" in error
    error = pippin.fails("run", checkpoint, "--messages", "-", "--context", 200, input=as_json(*turns))
    assert f"{len(tokenizer.encode(chatml(*turns)))} tokens, but there is room for 200" in error
    result = run(*args, "--truncate", input=as_json(*turns))
    assert result["prompt_tokens"] == tokenizer.encode(chatml(turns[0], turns[3])).ids


def test_a_package_takes_its_tokenizer_from_elsewhere(pippin, package, tmp_path):
    expected = pippin.json("run", package, "Hello", *SHORT)["tokens"]
    alone = shutil.copytree(package, tmp_path / "alone.mlpackage")
    assert "tokenizer" in pippin.fails("run", alone, "Hello")
    assert pippin.json("run", alone, "Hello", *SHORT, "--tokenizer", package.parent)["tokens"] == expected

    name_tokenizer(alone, NAME)
    with MockHub() as hub:
        hub.publish({name: (package.parent / name).read_bytes() for name in models.TEXT_FILES})
        env = hub.environment(tmp_path / "hub")
        assert pippin.json("run", alone, "Hello", *SHORT, env=env)["tokens"] == expected
        assert pippin.json("tokenize", f"{alone}/", input="Hi", env=env) == pippin.json("tokenize", package, input="Hi")


@pytest.mark.parametrize("prefix", ["", "coreml/"])
def test_a_package_runs_from_the_hub_cache(pippin, package, tmp_path, prefix):
    files = {f"{prefix}{path.relative_to(package.parent)}": path for path in package.rglob("*") if path.is_file()}
    files |= {name: package.parent / name for name in models.TEXT_FILES}
    with MockHub() as hub:
        hub.publish({name: path.read_bytes() for name, path in files.items()})
        result = pippin.json("run", NAME, "Hello", *SHORT, env=hub.environment(tmp_path))
    assert result["tokens"] == pippin.json("run", package, "Hello", *SHORT)["tokens"]


def test_package_and_function_are_chosen_by_name(pippin, cached, package, tmp_path):
    other = models.package(cached, "llama-lut4")
    expected = pippin.json("run", other, "Hello", *SHORT)["tokens"]
    assert expected != pippin.json("run", package, "Hello", *SHORT)["tokens"]
    folder = shutil.copytree(package.parent, tmp_path / "both")
    shutil.copytree(other, folder / "m-lut4.mlpackage")
    assert pippin.json("run", folder, "Hello", *SHORT, "--package", "lut4")["tokens"] == expected
    several = models.package(cached, "multifunction")
    assert pippin.json("run", several, "Hello", *SHORT, "--function", "lut4")["tokens"] == expected


def test_tokenize(pippin, checkpoint, tokenizer, tmp_path):
    shutil.copy(checkpoint / "tokenizer.json", tmp_path)
    text = "a\r\n\0é<|im_end|>"
    ids = tokenizer.encode(text).ids
    assert pippin.json("tokenize", tmp_path, input=text) == {"ids": ids, "text": text}
    assert pippin("tokenize", tmp_path, input=text).stdout == " ".join(map(str, ids)) + "\n"
    assert ids[-1] not in pippin.json("tokenize", tmp_path, "--no-parse-special", input=text)["ids"]
    assert pippin.json("tokenize", tmp_path) == {"ids": [], "text": ""}

    messages = {"input": as_json(("user", "Hi"))}
    assert "template" in pippin.fails("tokenize", tmp_path, "--messages", "-", **messages)
    prompt = chatml(("user", "Hi"))
    result = pippin.json("tokenize", checkpoint, "--messages", "-", **messages)
    assert result == {"ids": tokenizer.encode(prompt).ids, "text": prompt}
    (tmp_path / "chat_template.jinja").write_text("{{ mood }} {{ add_generation_prompt }}")
    args = ["--messages", "-", "--template-kwargs", '{"mood": "calm"}', "--no-generation-prompt"]
    assert pippin.json("tokenize", tmp_path, *args, **messages)["text"] == "calm False"


def test_predict_calls_share_a_state(pippin, package, tmp_path):
    ids = models.random_tokens(5)

    def call(name, start, end):
        mask = np.triu(np.full((end - start, end), -65504, np.float16), start + 1)
        save_file({"inputIds": ids[None, start:end], "causalMask": mask[None, None]}, tmp_path / name)
        return ["--input", tmp_path / name, "--output", tmp_path / f"{name}.out"]

    assert pippin("predict", package, *call("whole", 0, 5)).stdout == ""
    report = pippin.json("predict", package, *call("first", 0, 3), *call("rest", 3, 5))
    assert [call["shapes"]["logits"] for call in report["calls"]] == [[1, rows, models.VOCABULARY] for rows in (3, 2)]
    whole, rest = (load_file(tmp_path / f"{name}.out")["logits"] for name in ("whole", "rest"))
    assert rest.dtype == np.float32 and np.array_equal(rest, whole[:, 3:])

    save_file({"inputIds": ids[None]}, tmp_path / "short")
    error = pippin.fails("predict", package, "--input", tmp_path / "short", "--output", tmp_path / "none")
    assert "short" in error and "causalMask" in error and not (tmp_path / "none").exists()


def test_inspect(pippin, package):
    function = pippin.json("inspect", package)["functions"][0]
    text = pippin("inspect", package).stdout
    assert re.search(r"input +inputIds +int32 +\[1, 1\.\.512\]", text) and re.search(r"state +keyCache +fp16", text)
    assert f"{sum(function['ops_before'].values())} ops as loaded" in text
    assert f"{sum(function['ops_after'].values())} ops as run" in text
    assert "cached_attention" in function["ops_after"]
    assert "cached_attention" not in pippin.json("inspect", package, "--no-passes")["functions"][0]["ops_after"]


def test_bench_needs_no_tokenizer(pippin, checkpoint, tmp_path):
    for name in ["config.json", "model.safetensors"]:
        shutil.copy(checkpoint / name, tmp_path)
    args = ["bench", tmp_path, "--prompt-tokens", 9, "--new-tokens", 3, "--depth", 5, "--quantize", "int4"]
    report = pippin.json(*args, "--threads", 1, env={"PIPPIN_CPU": "scalar"})
    settings = {"prompt_tokens": 9, "new_tokens": 3, "depth": 5, "threads": 1, "kernels": "scalar"}
    assert settings.items() <= report.items()
    figures = ["prefill_tokens_per_second", "decode_tokens_per_second", "block_seconds", "load_seconds"]
    assert all(report[name] > 0 for name in [*figures, "peak_rss_bytes"])
    assert re.search(r"prefill +[\d.]+ tokens/s over 9\n.*\blinear +\d+ calls", pippin(*args, "--profile").stdout, re.S)


def test_a_full_disk_is_a_failure(pippin, checkpoint):
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    for args in [["run", checkpoint, "Hello"], ["inspect", checkpoint]]:
        with open("/dev/full", "w") as full:
            result = subprocess.run([pippin, *args], stdout=full, stderr=subprocess.PIPE, text=True)
        assert result.returncode == 1 and "standard output" in result.stderr


def test_the_example_answers_as_the_command_does(pippin, build_dir, checkpoint):
    questions = ['say "a\\b"\t', "and é"]
    turns, expected = [], ""
    for question in questions:
        turns.append(("user", question))
        text = pippin.json("run", checkpoint, "--messages", "-", "--max-new-tokens", 256, input=as_json(*turns))["text"]
        turns.append(("assistant", text))
        expected += text + "\n"
    shown = subprocess.check_output([build_dir / "example_chat", checkpoint], input="\n".join(questions).encode())
    assert shown.decode() == expected


class Terminal:
    """`pippin run` on a pseudo-terminal of its own, so that Ctrl-C is a real signal."""

    def __init__(self, pippin, *args):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
        self.unread = b""
        self.process = subprocess.Popen(
            [pippin, "run", *map(str, args)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=pippin.environment({"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.slave = slave

    def __enter__(self):
        self.wait_for_prompt()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """What the terminal showed, up to the end of a match."""
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.master], [], [], 120)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 1 << 16)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode(errors="replace")

    def is_editing(self):
        return not termios.tcgetattr(self.slave)[3] & termios.ICANON

    def wait_for_prompt(self, prompt="> "):
        shown = self.expect(rf"\n{re.escape(prompt)}")
        while not self.is_editing():  # The prompt is drawn first.
            assert self.process.poll() is None
            select.select([], [], [], 0.01)
        return shown

    def ask(self, keys):
        self.type(keys + "\r")
        return self.wait_for_prompt()

    def ask_json(self, keys):
        return json.loads(re.search(r'\{"text".*\}', self.ask(keys)).group())


def test_chat_edits_remembers_and_clears(pippin, checkpoint, tokenizer):
    with Terminal(pippin, checkpoint, "--json", "--system", "s", *SHORT) as terminal:
        first = terminal.ask_json("afé!\x7f\x01c")  # Backspace, then Ctrl-A.
        assert first["prompt_tokens"] == tokenizer.encode(chatml(("system", "s"), ("user", "café"))).ids
        second = terminal.ask_json("\x1b[A")  # Up.
        turns = [("system", "s"), ("user", "café"), ("assistant", first["text"]), ("user", "café")]
        assert second["prompt_tokens"] == tokenizer.encode(chatml(*turns)).ids

        terminal.ask("/clear")
        terminal.type("abandoned")
        terminal.expect("abandoned")
        terminal.type("\x03")
        terminal.wait_for_prompt()
        terminal.type("a\\\r")
        terminal.wait_for_prompt(". ")
        third = terminal.ask_json("b")
        assert third["prompt_tokens"] == tokenizer.encode(chatml(("system", "s"), ("user", "a\nb"))).ids
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0 and not terminal.is_editing()


def test_chat_survives_a_turn_that_is_too_long(pippin, checkpoint, tokenizer):
    with Terminal(pippin, checkpoint, "--json", "--context", 48, *SHORT) as terminal:
        assert "--truncate" in terminal.ask("zq" * 40)
        assert terminal.ask_json("a")["prompt_tokens"] == tokenizer.encode(chatml(("user", "a"))).ids
        terminal.type("/exit\r")
        assert terminal.process.wait(60) == 0


def test_ctrl_c_stops_an_answer_and_the_next_turn_computes_only_what_is_new(pippin, smollm):
    with Terminal(pippin, smollm, "--temperature", 0) as terminal:
        terminal.type("Write a very long story about a dragon.\r")
        terminal.expect(r"dragon\.\r\n(\S+ ){5}")
        terminal.type("\x03")
        prompt, answer = re.search(r"prompt: (\d+).*answer: (\d+).*interrupted", terminal.wait_for_prompt()).groups()
        terminal.type("Go on.\r")
        terminal.expect(r"Go on\.\r\n\S")
        terminal.type("\x03")
        cached = re.search(r"(\d+) cached", terminal.wait_for_prompt()).group(1)
        assert int(cached) >= int(prompt) + int(answer) - 1  # The last token was chosen but never fed.
