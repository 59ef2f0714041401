"""Drafting beside plain decoding on fresh chat and code prompts, with real weights. Nothing was tuned on these prompts.

Each way of decoding is a server on 127.0.0.1. They take turns on every prompt, and time their own decoding.
"""

import argparse
import http.client
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_cpp import LlamaCpp
from paired import Ratio, in_turn
from processes import BenchError, note, run
from script_cases import markdown
from server import HOST, PATIENCE, Server, serving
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
REPOSITORIES = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}
SHAPE_NAMES = {"135M": "smol135", "360M": "smol360", "1.7B": "smol1700"}
PEER_FORMS = {"int4": "Q4_0", "int8": "Q8_0"}


@dataclass(frozen=True)
class Timed:
    text: str
    tokens: int  # After the first, which came with the prompt.
    seconds: float
    passes: int


def ask(server: Server, prompt: str, seed: int, given: argparse.Namespace) -> Timed:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": given.new_tokens, "seed": seed}
    body |= {"temperature": given.temperature, "top_k": 0, "top_p": 1, "min_p": 0}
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


def start_peer(stack: ExitStack, given: argparse.Namespace, checkpoints: dict[str, Path]) -> Server:
    """Its drafter is in Q8_0, as pippin's is in int8. The files go again afterwards."""
    import gguf_files  # Only here, since it needs the `gguf` package.

    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for size, kind in (given.model, PEER_FORMS[given.weights]), (given.draft, "Q8_0"):
        note(f"Making SmolLM2-{size} in {kind}")
        gguf_files.write_smollm(folder / f"{size}.gguf", SHAPES[SHAPE_NAMES[size]], checkpoints[size], kind)
    command = [given.llama_bin / "llama-server", "-m", folder / f"{given.model}.gguf", "-t", given.threads, "--offline"]
    command += ["-md", folder / f"{given.draft}.gguf", "--spec-type", "draft-simple", "-np", 1, "-c", 2048]
    peer = LlamaCpp(folder, may_install=False, built=[given.llama_bin])
    return stack.enter_context(serving(*command, *given.peer_options.split(), variables=peer.variables()))


def speed(answers: list[Timed]) -> float:
    return sum(answer.tokens for answer in answers) / sum(answer.seconds for answer in answers)


def measure(given: argparse.Namespace) -> dict[str, Any]:
    checkpoints = {
        size: Path(run(given.pippin, "pull", name).output.strip())
        for size, name in REPOSITORIES.items()
        if size in (given.model, given.draft)
    }
    ours = [given.pippin, "serve", checkpoints[given.model], "--quantize", given.weights, "--threads", given.threads]
    drafts = {"plain": "none", "drafting": checkpoints.get(given.draft, given.draft)}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(serving(*ours, "--draft", draft)) for name, draft in drafts.items()}
        if given.llama_bin:
            servers["llama.cpp"] = start_peer(stack, given, checkpoints)
        answers: dict[str, list[Timed]] = {name: [] for name in servers}
        for turn, prompt in enumerate(PROMPTS[: given.prompts] * given.rounds):
            for name in in_turn(list(servers), turn + turn // given.prompts):
                answers[name].append(ask(servers[name], prompt, turn, given))
    if [answer.text for answer in answers["drafting"]] != [answer.text for answer in answers["plain"]]:
        raise BenchError("drafting changed an answer")
    return {
        "model": f"SmolLM2-{given.model} in {given.weights}, drafted by {given.draft}",
        "temperature": given.temperature,
        "ways": [
            {
                "way": name,
                "tokens_per_second": speed(own),
                "tokens_a_pass": sum(answer.tokens for answer in own) / sum(answer.passes for answer in own),
                "times_plain": speed(own) / speed(answers["plain"]),
                "by_prompt": str(Ratio([speed([a]) / speed([b]) for a, b in zip(own, answers["plain"], strict=True)])),
            }
            for name, own in answers.items()
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pippin", type=Path, default=Path("build/pippin"))
    parser.add_argument("--model", choices=REPOSITORIES, default="1.7B")
    parser.add_argument("--draft", choices=[*REPOSITORIES, "auto"], default="135M")
    parser.add_argument("--weights", choices=PEER_FORMS, default="int8")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--llama-bin", type=Path, help="the folder of llama-server; without it the peer is skipped")
    parser.add_argument("--peer-options", default="", help="more for llama-server, such as --spec-draft-n-max 5")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--new-tokens", type=int, default=80)
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="fewer try the script out")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if given.llama_bin and given.draft in ("auto", given.model):
        parser.error("the peer needs another model as its drafter")
    try:
        report = measure(given)
    except BenchError as error:
        sys.exit(str(error))
    print(json.dumps(report) if given.json else markdown(report))


if __name__ == "__main__":
    main()
