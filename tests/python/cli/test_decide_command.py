"""`pippin decide` and `pippin eval` on a tiny random model, whose answers change with every byte of a state."""

import csv
import io
import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest

from support import hybrid_models, models

QUESTIONS = {
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": None, "=1+1": None}},
    "@urgent": {"type": "noul", "instructions": "Is it urgent?"},
    "mood": {"type": "score", "instructions": "How cross?", "criteria": ["calm", "cross", "furious"]},
}
TEXTS = ["Café was closed, so\nI want €5", 'She said "no"', "It crashes", "Thanks", "Where is it?", "Too late"]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def requests(states):
    return [{"state": state, "questions": QUESTIONS} for state in states]


@pytest.fixture(scope="module")
def model(cached):
    from support import decision_models

    return decision_models.checkpoint(cached)


@pytest.fixture(scope="module")
def decide(model):
    return ["decide", model, "--threads", "1"]


@pytest.fixture(scope="module")
def table(decide, tmp_path_factory):
    path = tmp_path_factory.mktemp("questions") / "questions.json"
    path.write_text(json.dumps(QUESTIONS), encoding="utf-8-sig")
    return [*decide, "--questions", path]


@pytest.fixture(scope="module")
def replies(pippin, decide):
    found = parsed(pippin(*decide, input=lines(requests(TEXTS))).stdout)
    assert len({json.dumps(reply) for reply in found}) == len(TEXTS)
    return found


def test_one_pretty_printed_request(pippin, decide, replies):
    reply = pippin.json(*decide, input=json.dumps(requests(TEXTS)[0], indent=2))
    assert reply == replies[0] and list(reply) == ["model", "answers", "usage"]


def test_bad_requests_get_error_rows_and_the_rest_go_on(pippin, decide, replies):
    good = requests(TEXTS)[0]
    half = {"state": "x", "questions": {"a": {"type": "essay"}, "b": QUESTIONS["@urgent"]}}
    overflow = json.dumps(good | {"state": [1.5]}).replace("1.5", "1e999")
    text = f'{{"state": \n\n{overflow}\n' + lines([{"id": 7, "state": "x"}, half, {"id": 9} | good])
    result = pippin.run(*decide, input=text)
    rows = parsed(result.stdout)
    assert result.returncode == 1 and "4 of 5 rows" in result.stderr and "line 5: questions.a" in result.stderr
    assert [(row["line"], row.get("id"), "error" in row) for row in rows[:3]] == [(1, None, 1), (3, None, 1), (4, 7, 1)]
    assert rows[3]["answers"]["a"]["error"] == "invalid_question" and rows[4] == {"id": 9} | replies[0]

    text = text.replace(overflow, json.dumps({"id": 3}))
    long = list(csv.DictReader(io.StringIO(pippin.run(*decide, "--format", "csv", input=text).stdout)))
    assert [(row["line"], bool(row["error"])) for row in long] == [
        *[(n, True) for n in "1345"],
        *[(n, False) for n in "5666"],
    ]
    assert (
        long[-1]["id"] == "9"
        and json.loads(long[-1]["probabilities"]) == replies[0]["answers"]["mood"]["probabilities"]
    )


def test_a_table_gives_the_answers_of_its_requests(pippin, table, replies):
    out = io.StringIO()
    csv.writer(out, delimiter=";").writerows([["Tickets"], [], ["Ticket ID", "text", ""], *enumerate(TEXTS)])
    result = pippin(*table, "--encoding", "cp1252", input=out.getvalue().encode("cp1252"))
    assert parsed(result.stdout) == [{"Ticket ID": str(i)} | reply for i, reply in enumerate(replies)]
    assert all(notice in result.stderr for notice in ["header is line 3", "state: text; id: Ticket ID"])
    rows = [{"id": 1, "text": TEXTS[0]}, {"state": TEXTS[1], "gold": 1}, TEXTS[2]]
    expected = [key | reply for key, reply in zip([{"id": 1}, {"line": 2}, {"line": 3}], replies, strict=False)]
    assert parsed(pippin(*table, input=lines(rows)).stdout) == expected


def test_a_result_without_an_id_has_its_line(pippin, table):
    result = pippin(*table, "--format", "csv", "--quotes", "csv", input='text\na\n""\n\n"b\nc"\nd\n')
    assert [row["line"] for row in csv.DictReader(io.StringIO(result.stdout))] == ["2", "5", "7"]


@pytest.mark.parametrize("name", ["Label", "gold", "TEAM"])
def test_a_label_column_is_not_shown(pippin, table, replies, name):
    assert pippin.json(*table, input=f"id,text,{name}\n1,{TEXTS[2]},billing\n") == {"id": "1"} | replies[2]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("State", "TX"), ("true_label", "0"), ("Category", "a"), ("Abteilung", "Billing"), ("done", "yes"), ("x", "calm")]
    + [("Klasse", number) for number in ["0", "2", "-1", "5.0", 1, 2.0]],
)
def test_a_column_that_may_be_a_label_or_the_state_is_asked_about(pippin, table, replies, name, cell):
    for text in [f"id,text,{name}\n1,{TEXTS[2]},{cell}\n", lines([{"id": "1", "text": TEXTS[2], name: cell}])]:
        assert f"should read '{name}'; give --state-column" in pippin.fails(*table, input=text)
        assert pippin.json(*table, "--state-column", "TEXT", input=text) == {"id": "1"} | replies[2]


def test_quotes_around_rows_are_settled_by_an_option(pippin, table):
    text = 'id\ttext\n1\t"Best\n2\tIt is 15"\n'
    assert "line 2: a quote encloses" in pippin.fails(*table, input=text)
    for quotes, ids in [("none", ["1", "2"]), ("csv", ["1"])]:
        assert [row["id"] for row in parsed(pippin(*table, "--quotes", quotes, input=text).stdout)] == ids


def test_a_stray_quote_in_one_column_joins_no_rows(pippin, table):
    text = 'text\nFirst\n"Best ever\nLate\nIt is 15"\nThanks\n'
    result = pippin.run(*table, input=text)
    assert result.returncode == 1 and "line 3: a quote encloses" in result.stderr and len(parsed(result.stdout)) == 1
    assert len(parsed(pippin(*table, "--quotes", "none", input=text).stdout)) == 5


def test_a_request_has_no_member_that_is_ignored(pippin, decide, replies):
    request = requests(TEXTS)[0]
    assert "'temprature' is unknown" in pippin.fails(*decide, input=lines([request | {"temprature": 2}]))
    warm = pippin.json(*decide, "--temperature", 2, input=lines([request]))
    assert pippin.json(*decide, input=lines([request | {"temperature": 2}])) == warm != replies[0]
    assert pippin.json(*decide, input=lines([request | {"gold": {}, "split": "test"}])) == replies[0]


@pytest.mark.parametrize("kind", ["head", "chat", "hybrid"])
def test_rows_that_share_passes_get_the_bits_that_they_get_alone(pippin, model, cached, tmp_path, kind):
    """A row that is written to an open pipe is answered before the next is read, even if that has begun."""
    if kind != "head":
        model = models.checkpoint(cached, "llama") if kind == "chat" else hybrid_models.checkpoint(cached)
    command = [pippin, "decide", model, "--threads", "1"]
    (path := tmp_path / "rows.jsonl").write_text(text := lines(requests([f"{t} {i}" for t in TEXTS for i in range(3)])))
    alone = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        start = 0
        for end in [found.end() + 9 for found in re.finditer("\n", text)]:
            child.stdin.write(text[start:end])
            child.stdin.flush()
            alone.append(child.stdout.readline())
            start = end
    assert pippin(*command[1:], path).stdout == "".join(alone) and len(set(alone)) == 18


def test_numeric_ids_come_back_unchanged(pippin, table):
    ids = ["-1001234", "1.10", "1e3", "-0", "123456789012345678901234567890"]
    text = "".join(f'{{"id": {i}, "text": "a"}}\n' for i in ids)
    assert re.findall(r'"id":([^,]*)', pippin(*table, input=text).stdout) == ids
    for given in [text, "id,text\n" + "".join(f"{i},a\n" for i in ids)]:
        assert [
            row["id"] for row in csv.DictReader(io.StringIO(pippin(*table, "--format", "csv", input=given).stdout))
        ] == ids


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "a"], "key 'a' twice"),
        (["Ä", "ä"], "two questions"),
        (["id"], "named 'id'"),
        (["error"], "named 'error'"),
    ],
)
def test_question_names_may_not_clash(pippin, decide, tmp_path, names, message):
    members = ", ".join(f'"{name}": {json.dumps(QUESTIONS["@urgent"])}' for name in names)
    (path := tmp_path / "q.json").write_text(f"{{{members}}}", encoding="utf-8")
    assert message in pippin.fails(*decide, "--questions", path, "--format", "csv", input="id,text\n1,a\n")


def test_the_widest_table(pippin, table, replies):
    """Were each of these columns compared with every other, the rows would take minutes."""
    names = [f"c{i}_id" for i in range(16383)]
    text = ",".join([*names, "text"]) + "\n" + ("7," * len(names) + "a\n") * 20
    header, *rows = csv.reader(io.StringIO(pippin(*table, "--format", "csv", input=text).stdout))
    assert header[: len(names)] == names and [row[: len(names)] for row in rows] == [["7"] * len(names)] * 20


def test_columns_can_be_named(pippin, decide, table, replies):
    expected = {"key": "k"} | pippin.json(*decide, input=lines(requests([{"a": "19", "paid": "May"}])))
    assert pippin.json(*table, "--id-column", "KEY", input="key,paid,a\nk,May,19\n") == expected
    named = ["--id-column", "key", "--state-column", "a", "--state-column", "paid"]
    assert pippin.json(*table, *named, "--header-line", 2, input="a,b\nkey,paid,a,b\nk,May,19,2\n") == expected
    bare = ["--no-header", "--delimiter", ":", "--state-column", "column_2"]
    assert pippin.json(*table, *bare, input=f"1:{TEXTS[2]}\n") == {"line": 1} | replies[2]


def test_nothing_is_dropped_or_kept_in_silence(pippin, table, replies):
    padded = f"text\n {TEXTS[2]}\u00a0\n"
    assert "line 2 has spaces around a cell" in pippin(*table, input=padded).stderr
    assert pippin.json(*table, "--trim", input=padded) == {"line": 2} | replies[2]
    late = lines([{"text": "a"}, {"id": 5, "text": "b"}])
    assert pippin(*table, "--format", "csv", "--id-column", "id", input=late).stdout.splitlines()[2].startswith("5,")
    assert pippin(*table, "--format", "csv", input=late).stdout.splitlines()[2].startswith("2,")
    other = lines([{"id": 4, "text": "a"}, {"user_id": 5, "text": "b"}])
    assert "the first row has no 'user_id'" in pippin.fails(*table, "--format", "csv", input=other)


def test_csv_results(pippin, table, replies, tmp_path):
    ids = ["=cmd()", "+1+1", "-A2", "@a", " =1", 'a,"b";=c']
    text = lines([{"id": i, "text": text} for i, text in zip(ids, TEXTS, strict=True)] + [{"id": "e", "text": ""}])
    pippin.fails(*table, "--output", tmp_path / "out.csv", "--bom", input=text)
    assert os.listdir(tmp_path) == ["out.csv"] and (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        *rows, bad = csv.DictReader(file)
    assert [row["id"] for row in rows] == ["'" + i for i in ids[:-1]] + ids[-1:]
    for row, reply in zip(rows, replies, strict=True):
        team, urgent, mood = reply["answers"].values()
        assert row["team"] == team["choice"].replace("=", "'=") and row["error"] == ""
        assert float(row["team.probabilities.=1+1"]) == team["probabilities"]["=1+1"]
        assert (float(row["'@urgent"]), float(row["mood"])) == (urgent["noul"], mood["score"])
        assert float(row["mood.confidence"]) == mood["confidence"]
    assert {key: cell for key, cell in bad.items() if cell != ""} == {"id": "e", "error": "line 7: the state is empty"}


def test_mistakes_are_named(pippin, decide, table, tmp_path):
    (path := tmp_path / "t.csv").write_text("id,text\n1,a\n")
    assert "no column is named 'body'; there are: id, text" in pippin.fails(*table, path, "--state-column", "body")
    assert "give --questions" in pippin.fails(*decide, path)
    assert "would replace the input" in pippin.fails(*table, path, "--output", path)
    assert "two columns are named 'text'" in pippin.fails(*table, input="text,text\na,b\n")
    assert "one JSON list" in pippin.fails(*table, input=json.dumps([{"text": "a"}, {"text": "b"}], indent=1))
    (tmp_path / "q.json").write_text('{"questions": {"q": {"type": "essay"}}}')
    error = pippin.fails(*decide, path, "--questions", tmp_path / "q.json", "--output", tmp_path / "out")
    assert "the question 'q' is not valid" in error and sorted(os.listdir(tmp_path)) == ["q.json", "t.csv"]


def stop_after_two_rows(pippin, arguments, text, stop=signal.SIGINT):
    """The second row must be a bad one. The input stays open, so rows are answered as they come."""
    with subprocess.Popen([pippin, *arguments], stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        child.stdin.write("".join(text.splitlines(True)[:2]))
        child.stdin.flush()
        assert "line 2" in child.stderr.readline()
        child.send_signal(stop)
        return child.stderr.read()


STOPPED = lines([requests(TEXTS)[0], {}, *requests(TEXTS[1:])])


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_is_resumed(pippin, decide, tmp_path, name, stop):
    command = [*decide, "--output", (out := tmp_path / name)]
    pippin.fails(*command, input=STOPPED)
    whole = out.read_text()
    out.write_text("old")
    error = stop_after_two_rows(pippin, command, STOPPED, stop)
    kept = (partial := tmp_path / f"{name}.partial").read_text()
    assert out.read_text() == "old" and kept.endswith("\n") and whole.startswith(kept)
    assert stop == signal.SIGKILL or "--resume" in error
    partial.write_text(kept + "torn by a power c")
    assert "1 of 7 rows" in pippin.fails(*command, "--resume", input=STOPPED)
    assert out.read_text() == whole and os.listdir(tmp_path) == [name]


def test_resuming_refuses_what_changed(pippin, decide, tmp_path):
    (questions := tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    (other := tmp_path / "other.json").write_text(json.dumps(QUESTIONS).replace("cross", "sad"))
    (path := tmp_path / "rows.jsonl").write_text(lines(["c"]))
    command = [*decide, "--input-format", "jsonl", "--output", tmp_path / "out"]
    text = lines(["a", {"text": ""}, "b"])
    stop_after_two_rows(pippin, [*command, "--questions", questions], text)
    kept = (tmp_path / "out.partial").read_text()
    for more, given, cause in [
        ([questions], text.replace('"a"', '"c"'), "table"),
        ([questions, path], "", "table"),
        ([other], text, "questions"),
        ([questions, "--temperature", 2], text, "options"),
    ]:
        assert f"cannot resume: the {cause}" in pippin.fails(*command, "--resume", "--questions", *more, input=given)
        assert (tmp_path / "out.partial").read_text() == kept and not (tmp_path / "out").exists()
    pippin(*command, "--questions", other, input='"a"')
    assert (tmp_path / "out.1.partial").read_text() == kept


def test_earlier_results_are_not_lost(pippin, table, model, tmp_path):
    (out := tmp_path / "out.csv").write_text("old")
    text = "id,text\n1,a\n2,b\n"
    assert "nothing was answered" in pippin.fails(*table, "--output", out, "--context", 8, input=text)
    assert "would lose the rows above" in pippin.fails(*table, "--output", out, "--from-line", 3, input=text)
    assert out.read_text() == "old" and os.listdir(tmp_path) == ["out.csv"]
    assert "would replace the input" in pippin.fails(*table, "--output", table[-1], input=text)
    copy = shutil.copytree(model, tmp_path / "model")
    error = pippin.fails("decide", copy, *table[2:], "--output", copy / "tokenizer.json", input=text)
    assert "would replace the input" in error


@pytest.mark.parametrize("count", [1, 2])
def test_a_terminal_gets_bars_for_one_request_and_never_an_escape(pippin, decide, count):
    evil = "\x1b]0;x\x07\x9b2J\r\u202e"
    questions = {
        evil: {"type": "choice", "instructions": "?", "criteria": {evil: None, "b": None}},
        "s": {"type": "score", "instructions": "?", "criteria": [evil, "é" * 40]},
        evil + "bad": {"type": evil},
    }
    ours, theirs = pty.openpty()
    text = lines([{"state": "x", "questions": questions}] * count).encode()
    result = subprocess.run([pippin, *decide], input=text, stdout=theirs, stderr=subprocess.PIPE)
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    shown = shown.decode().replace("\r\n", "\n").removesuffix("END")
    assert not set(shown + result.stderr.decode()) & set("\x1b\x07\x9b\r\u202e")
    if count == 1:
        bars = re.findall(r"^  (#*)\.* +([\d.]+)%", shown, re.MULTILINE)
        assert len(bars) == 4 and all(abs(len(bar) - float(share) * 0.24) < 0.52 for bar, share in bars)
    else:
        assert [list(reply["answers"]) for reply in parsed(shown)] == [list(questions)] * 2


def distributions(reply):
    for answer in reply["answers"].values():
        yield answer.get("probabilities") or {"false": 1 - answer["noul"], "true": answer["noul"]}


def test_eval_in_each_layout(pippin, model, replies):
    """The first 5, 3 and 2 labels of the three types are the likeliest option, and the rest the least likely."""
    states = [{"text": text} for text in TEXTS]
    answered = parsed(pippin("decide", model, "--threads", 1, input=lines(requests(states))).stdout)
    sample, published = [], []
    for i, (request, reply) in enumerate(zip(requests(states), answered, strict=True)):
        pairs = zip(QUESTIONS, distributions(reply), [5, 3, 2], strict=True)
        labels = {name: (max if i < right else min)(p, key=p.get) for name, p, right in pairs}
        sample.append(request | {"teacher": {name: {"other": 0.1, label: 0.9} for name, label in labels.items()}})
        labels |= {"@urgent": labels["@urgent"] == "true", "mood": int(labels["mood"])}
        gold = {name: {"label": label, "probabilities": {}} for name, label in labels.items()}
        published.append({key: json.dumps(value) for key, value in (request | {"gold": gold}).items()})
    out = io.StringIO()
    csv.writer(out).writerows([map(str.title, published[0]), *(row.values() for row in published)])
    for text in [lines(sample), lines(published), out.getvalue()]:
        report = pippin.json("eval", model, "-", "--threads", 1, input=text)
        found = [report[kind][key] for key in ["accuracy", "chance"] for kind in ["choice", "noul", "score", "all"]]
        assert found == pytest.approx([5 / 6, 3 / 6, 2 / 6, 10 / 18, 1 / 2, 1 / 2, 1 / 3, 4 / 9])

    rows = [sample[0], sample[1] | {"labels": {"team": "sales"}}, *requests(["x"])]
    result = pippin.run("eval", model, "-", "--threads", 1, input=lines(rows))
    assert result.returncode == 1 and re.search(r"Choice +1 +0\.500 +1\.000", result.stdout)
    assert "line 2: the label 'sales'" in result.stderr and "line 3: there are no labels" in result.stderr


def test_eval_against_a_reference(pippin, model, decide):
    text = lines(requests([f"{text} {i}" for text in TEXTS for i in range(3)]))
    ours, theirs = (
        [p for reply in parsed(pippin(*decide, *options, input=text).stdout) for p in distributions(reply)]
        for options in [["--quantize", "int4"], ["--math", "exact"]]
    )
    pairs = list(zip(ours, theirs, strict=True))
    differing = [sorted(b.values()) for a, b in pairs if max(a, key=a.get) != max(b, key=b.get)]
    report = pippin.json("eval", model, "-", "--quantize", "int4", "--against", model, "--threads", 1, input=text)
    assert report["answers_differing"] == len(differing) > 0 and report["all"]["accuracy"] is None
    assert report["max_differing_margin"] == max(p[-1] - p[-2] for p in differing)
    assert report["max_probability_difference"] == max(abs(a[key] - b[key]) for a, b in pairs for key in a)
