"""The table reader alone, on what Python's csv module writes and on files as people save them."""

import csv
import io
import json
import random
import subprocess
import sys

import pytest

pytestmark = pytest.mark.quick

ROWS = [
    {"id": "1", "subject": "Refund", "text": "Café was closed; I want my €5 back, now"},
    {"id": "2", "subject": "", "text": 'She said "great"\n\ntwice'},
    {"id": "3", "subject": "Login", "text": ""},
]


def written(rows=ROWS, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0].keys(), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


@pytest.fixture
def read(probe):
    def rows(data, *args):
        result = probe("table")(*args, input=data if isinstance(data, bytes) else data.encode())
        return [json.loads(line) for line in result.stdout.splitlines()]

    return rows


def values(rows):
    return [row.get("value", row.get("fault")) for row in rows]


@pytest.mark.parametrize("seed", range(60))
def test_random_tables_read_as_python_reads_them(read, seed):
    r = random.Random(seed)
    pieces = [*"ab ,;\t|\"'\n\\#=", "é", "€", "😀", "\u2028", '""', "word"]
    names = ["id", *r.sample(["text", "Größe", "a b", "x"], r.randint(1, 4))]
    rows = [
        {name: "".join(r.choices(pieces, k=r.randint(0, 9))) for name in names} | {"id": str(i)}
        for i in range(r.choice([1, 3, 100]))
    ]
    delimiter = r.choice(",;\t|")
    quoting, ending = r.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), r.choice(["\n", "\r\n"])
    text = written(rows, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    encoding = r.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16be", "utf-32", "gb18030"])
    found = read(text.encode(encoding), r.choice([1, 3, 4096]), *([] if "utf-8" in encoding else [encoding]))

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    header, expected = next(reader), []
    while (line := reader.line_num + 1) and (cells := next(reader, None)):
        expected.append({"line": line, "value": dict(zip(header, cells, strict=True))})
    assert found == expected


CLEAN = written()
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "dos end mark": CLEAN + "\x1a",
    "tabs": written(delimiter="\t", lineterminator="\r\n"),
    "sep line": "\ufeffsep=:\r\n" + written(delimiter=":"),
    "blank rows": "\n" + CLEAN.replace("\n3", "\n,,\n \n3") + ",,\n\n",
    "title": "Tickets\n" + CLEAN,
    "padded title": "Tickets;;\n;;\nExported;2024-03-01;\n" + written(delimiter=";"),
    "title with the delimiter": "Tickets, March, north\n\n" + CLEAN,
    "comments": "# made by a script, on Monday, by night\n" + CLEAN,
    "trailing columns": written(lineterminator=",,\n"),
    "short row": CLEAN.replace("Login,", "Login"),
    "typed": CLEAN.replace(',"', ', "').replace(",subject,", ", subject, ").replace(",Refund", ", Refund"),
    "joined": CLEAN.replace("\n3", "\n\ufeffid,subject,text\n3"),
    "json lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "pretty json": "\n".join(json.dumps(row, indent=2, ensure_ascii=False) for row in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it(read, name):
    assert values(read(SAVED[name])) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "€5 café"), ("cp1250", "Łódź"), ("cp1258", "đa"), ("shift_jis", "表ソ")]
)
def test_a_code_page_is_named_and_never_guessed(read, encoding, text):
    data = f"id,text\n1,{text}".encode(encoding)
    assert read(data, 1, encoding) == [{"line": 2, "value": {"id": "1", "text": text}}]
    assert "--encoding" in read(data)[0]["fault"]


@pytest.mark.parametrize("ending", [b"\0\xd8x\0", b"x"])
def test_bytes_outside_the_named_encoding_end_the_run(probe, ending):
    data = "id,text\r\n1,a\r\n2,".encode("utf-16") + ending
    assert "line 3 is not utf-16 text" in probe("table").fails(1, "utf-16", input=data)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("text\nhello, world\nyes, please\n", [{"text": "hello, world"}, {"text": "yes, please"}]),
        ('Remarks\nplain\n"a, b"\n"Great" value\n', [{"Remarks": text} for text in ["plain", "a, b", '"Great" value']]),
        ('id\ttext\n1\t"Great" value, 5" wide\n', [{"id": "1", "text": '"Great" value, 5" wide'}]),
        ("Nr;Preis\n1;2,5\n2;3,5\n", [{"Nr": "1", "Preis": "2,5"}, {"Nr": "2", "Preis": "3,5"}]),
        ("Umfrage\n\nNr,Antwort\n1,ja\n2,nein\n", [{"Nr": "1", "Antwort": "ja"}, {"Nr": "2", "Antwort": "nein"}]),
        (",via,text\n0,review,a\n", [{"column_1": "0", "via": "review", "text": "a"}]),
        ("When,How?\n1 May,Text\n2 May,Post\n", [{"When": "1 May", "How?": "Text"}, {"When": "2 May", "How?": "Post"}]),
        ('id,text\n1,"Dear Ann,\nyes,please"\n', [{"id": "1", "text": "Dear Ann,\nyes,please"}]),
        (",text\n0,a\n", [{"column_1": "0", "text": "a"}]),
    ],
)
def test_layouts_that_mislead(read, text, expected):
    assert values(read(text)) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b;c\nd,e;f\n", "give --delimiter"),
        (b"1,It broke\n2,Thanks\n", "whether line 1 is the header"),
        (b"My parcel never came.\nThanks a lot!\n", "whether line 1 is the header"),
        (b"Opinions\nhello, world\nyes, please\nno, thanks\n", "whether line 1 is the header"),
        (b"kind,payload\ntext,hello\nimage,cat\n", "whether line 1 is the header"),
        (b"Reviews, March\n\nid,text\n1,a\n", "whether line 1 is the header"),
        (b"Ann,It broke\nBob,Thanks\n", "whether line 1 is the header"),
        (b"Ann,complaint,It broke at once.\nBob,praise,Thanks\n", "whether line 1 is the header"),
        (b"Who,How\r\r\nAnn,Phone\r\r\nBob,Text\r\r\nCy,Post\r\r\n", "whether line 1 is the header"),
        (b'id\ttext\n1\t"Best\n2\tLate\n3\tIt is 15"\n', "line 2: a quote encloses lines that read as rows"),
        (b'text,by\nFine,Cy\n"Best,Ann\nIt is 15",Bob\n', "line 3: a quote encloses lines that read as rows"),
        (b"PK\3\4rest", "save the sheet as CSV"),
        (b"\x1f\x8b\x08\0", "gzip"),
        ("id,text\n".encode("utf-16"), "line 1 is not UTF-8 text; name its encoding with --encoding"),
        ("id,text\n".encode("utf-16le"), "line 1 is not UTF-8"),
        (b"\n\n", "no rows"),
    ],
)
def test_doubt_is_an_error(probe, data, message):
    assert message in probe("table").fails(input=data)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b'2,"never closed', "never closed"),
        (b'2,"said "hi" to me"', "follows a closing quote"),
        (b"2,one, two", "3 cells under 2 columns"),
        (b"2,caf\xe9", "not UTF-8"),
        (b"2,a\0b", "NUL"),
        (b"2," + b"x" * (16 << 20), "longer than 16 MiB"),
        (b"2" + b",x" * 16384, "more than 16384 cells"),
    ],
    ids=range(7),
)
def test_a_bad_row_spares_the_others(read, bad, message):
    rows = read("id,text\n1,é\n".encode() + bad + b'\n3,c\n4,"d"\n')
    assert [row["line"] for row in rows] == [2, 3, 4, 5] and message in rows[1]["fault"]
    assert [row["value"]["text"] for row in rows if "value" in row] == ["é", "c", "d"]


@pytest.mark.parametrize("bad", ['{"a": "cut', '{"a": [1,', '{"a": 1}}', "words", '{"a": NaN}', '["cut",'])
def test_a_bad_json_line_spares_the_others(read, bad):
    first, second, third = read(f'{{"a": 1}}\n\n{bad}\n{{"a": 3}}\n')
    assert (first, third) == ({"line": 1, "value": {"a": 1}}, {"line": 4, "value": {"a": 3}})
    assert second["line"] == 3 and "invalid JSON at line 3" in second["fault"]


def test_quotes_that_never_close_are_followed_once(read):
    """Each of these lines leaves a quote open, from inside one or not. Followed from each, they would take hours."""
    rows = read("id,text\n" + 'a","b\n' * 100_000)
    assert len(rows) == 100_000 and all("fault" in row for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("row", [b'1,"two\nlines' + b"x" * 200 + b'"\n', b'{"text": "' + b"x" * 200 + b'"}\n'], ids=len)
def test_memory_does_not_grow_with_the_rows(probe, row):
    environment = probe("table").environment({"ASAN_OPTIONS": "quarantine_size_mb=0"})
    with subprocess.Popen([probe("table")], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment) as child:
        child.stdin.write(row if row.startswith(b"{") else b"id,text\n")
        peaks = []
        for count in [5_000, 100_000]:
            child.stdin.write(row * count)
            with open(f"/proc/{child.pid}/status") as status:
                peaks += [int(line.split()[1]) for line in status if line.startswith("VmHWM")]
    assert child.returncode == 0 and peaks[1] - peaks[0] < 1000
