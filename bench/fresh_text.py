"""Drafting beside plain decoding on fresh chat and code prompts, with real weights. Nothing was tuned on these prompts.

Each way of decoding is a server on 127.0.0.1. They take turns on every prompt, and time their own decoding.
"""

import http.client
import json
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from paired import in_turn
from processes import BenchError, note
from report import table
from results import Record
from server import HOST, PATIENCE, Server, serving
from setting import Setting
from shapes import SHAPES

PROMPTS = [
    "Why does bread go stale faster in a refrigerator?",
    "Write a C function that reverses a singly linked list.",
    "Draft a polite email that asks a landlord to repair a leaking tap.",
    "Write a Python class for a least-recently-used cache.",
    "What were the main causes of the French Revolution?",
    "Write an SQL query for the three best-paid employees of each department, and explain it.",
    "Tell a short story about a night watchman in a museum.",
    "Write a Bash script that renames all .jpeg files in a folder to .jpg.",
    "Plan a two-day visit to Lisbon for someone who likes walking.",
    "Implement binary search in Rust, with a test.",
    "Compare renting and buying a home.",
    "Write a Go program that counts the words in its standard input.",
]
NEW_TOKENS = 80
TEMPERATURES = (0, 0.7)
TARGET, DRAFTER = "smol1700-real", "smol135"
PEER_FORMS = {"int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Timed:
    text: str
    tokens: int  # After the first, which came with the prompt.
    seconds: float
    passes: int


def ask(server: Server, prompt: str, seed: int, temperature: float, most: int) -> Timed:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": most, "seed": seed}
    body |= {"temperature": temperature, "top_k": 0, "top_p": 1, "min_p": 0}
    connection = http.client.HTTPConnection(HOST, server.port, timeout=PATIENCE)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
    reply = json.load(connection.getresponse())
    connection.close()
    if "timings" not in reply:
        raise BenchError(f"the server replied {reply}")
    timings, tokens = reply["timings"], reply["usage"]["completion_tokens"] - 1
    seconds = timings["decode_seconds"] if "decode_seconds" in timings else timings["predicted_ms"] / 1000
    passes = timings.get("decode_passes", tokens - timings.get("draft_n_accepted", 0))
    return Timed(reply["choices"][0]["message"]["content"], tokens, seconds, passes)


def start_peer(stack: ExitStack, setting: Setting, program: Path, weights: str) -> Server:
    """Its drafter is in Q8_0, as pippin's is in int8. The files go again afterwards."""
    import gguf_files  # Only here, since it needs the `gguf` package.

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for name, model, kind in ("target", setting.model(TARGET), PEER_FORMS[weights]), ("drafter", DRAFTER, "Q8_0"):
        note(f"Making {SHAPES[model].title} in {kind}")
        gguf_files.write_smollm(folder / name, SHAPES[model], setting.files.checkpoint(model), kind)
    command = [program, "-m", folder / "target", "-t", setting.threads, "--offline", "-np", 1, "-c", 2048]
    command += ["-md", folder / "drafter", "--spec-type", "draft-simple"]
    return stack.enter_context(serving(*command, variables=setting.peer.variables()))


def speed(answers: list[Timed]) -> float:
    return sum(answer.tokens for answer in answers) / sum(answer.seconds for answer in answers)


def race(setting: Setting, servers: dict[str, Server], temperature: float) -> dict[str, list[Timed]]:
    answers: dict[str, list[Timed]] = {name: [] for name in servers}
    for turn, prompt in enumerate(PROMPTS[: 1 if setting.trial else None] * len(setting.rounds(1))):
        for name in in_turn(list(servers), turn + turn // len(PROMPTS)):
            answers[name].append(ask(servers[name], prompt, turn, temperature, setting.tokens(NEW_TOKENS)))
    if [answer.text for answer in answers["135M"]] != [answer.text for answer in answers["none"]]:
        raise BenchError("the drafter changed an answer")
    return answers


def fresh_text(setting: Setting, record: Record) -> None:
    target, drafter = (setting.files.checkpoint(model) for model in (setting.model(TARGET), DRAFTER))
    rows = []
    for weights in PEER_FORMS:
        with ExitStack() as stack:
            ours = [setting.pippin, "serve", target, "--quantize", weights, "--threads", setting.threads]
            drafts = {"none": "none", "135M": drafter}
            servers = {name: stack.enter_context(serving(*ours, "--draft", draft)) for name, draft in drafts.items()}
            if program := setting.peer.find("llama-server"):
                servers["135M, llama.cpp"] = start_peer(stack, setting, program, weights)
                record.peer = setting.peer.name
            for temperature in TEMPERATURES:
                for name, answers in race(setting, servers, temperature).items():
                    figure = f"{weights} at {temperature}"
                    record.samples.setdefault(name, {})[figure] = [speed([answer]) for answer in answers]
                    a_pass = sum(answer.tokens for answer in answers) / sum(answer.passes for answer in answers)
                    ratio = "" if name == "none" else str(record.ratio(figure, name, "none"))
                    rows.append([weights, str(temperature), name, f"{speed(answers):.1f}", f"{a_pass:.2f}", ratio])
    head = ["Weights", "Temperature", "Drafter", "Tokens a second", "Tokens a pass", "Against plain decoding"]
    record.text = (
        f"SmolLM2-1.7B writes up to {NEW_TOKENS} tokens for each of {len(PROMPTS)} prompts; a prompt is a round."
        + " llama-server was skipped, since it had not been built." * (not record.peer)
        + f"\n\n{table(head, rows)}"
    )
