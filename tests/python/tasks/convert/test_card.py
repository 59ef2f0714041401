"""The README.md that `convert` writes, as huggingface_hub and a Markdown parser read it."""

import json
import re
import shlex
import shutil

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from support import DATA, ROOT
from support import small_checkpoints as small
from support.mock_hub import MockHub, content_of

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
ROWS = {
    "Source": "source.name",
    "Revision": "source.revision",
    "Licence": "source.license",
    "Architecture": "architecture",
    "Weights": "quantize",
    "Tokens in all, at most": "max_context_length",
    "Tokens in one call, at most": "max_query_length",
    "Stop ids": "stop_ids",
    "Mean KL divergence from the source": "loss.mean_kl",
    "Share on which both favour the same answer": "loss.top1_agreement",
    "How many": "loss.count",
}


@pytest.fixture
def source(tmp_path):
    folder = small.language_model(tmp_path / "private" / "tiny")
    (folder / "README.md").write_text("---\nlicense: apache-2.0\ntags:\n- chat\n---\n# Theirs\n")
    return folder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "release"


@pytest.fixture
def convert(pippin, source, folder):
    def run(*options, name="a.mlpackage", model=source, **more):
        return pippin.json("convert", model, "--output", folder / name, "--threads", 1, *options, **more)

    return run


def read(folder):
    """The front matter, each table row as the texts of its cells, and the blocks of code."""
    card = ModelCard.load(folder / "README.md")
    rows, blocks, cell = [], [], False
    for token in MARKDOWN.parse(card.text):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline" and cell:
            rows[-1].append("".join(child.content for child in token.children))
        elif token.type == "fence":
            blocks.append(token.content)
        cell = token.type in ("td_open", "th_open")
    return card.data, rows, blocks


def leaves(value):
    if isinstance(value, dict | list):
        return [leaf for inner in (value.values() if isinstance(value, dict) else value) for leaf in leaves(inner)]
    return [value]


def shape_of(feature):
    if "choices" in feature:
        return " or ".join(map(str, feature["choices"]))
    bounds = zip(feature.get("lower", feature["shape"]), feature.get("upper", feature["shape"]), strict=True)
    return f"[{', '.join('?' if a < 0 else str(a) if a == b else f'{a}..{b}' for a, b in bounds)}]"


@pytest.mark.parametrize("kind", ["language_model", "hybrid", "decision_model", "drafter", "parts"])
def test_every_figure_is_the_reports(convert, folder, tmp_path, kind):
    options = {"decision_model": ["--functions", "L320_N8,L400_N8"], "language_model": ["--calibrate", "self"]}
    options["language_model"] += ["--calibration-tokens", 64, "--revision", "v1"]
    options["parts"] = ["--target", "neural-engine", "--quantize", "fp16"]
    model = getattr(small, kind, small.language_model)(tmp_path / "model")
    report = convert(
        *options.get(kind, []), model=model, name={"drafter": "bundle", "parts": ""}.get(kind, "a.mlpackage")
    )
    data, rows, _ = read(folder)
    assert data.library_name == "coreml" and data.base_model is None and data.license is None
    facts = dict(row for row in rows if len(row) == 2)
    for label, path in ROWS.items():
        value = report
        for key in path.split("."):
            value = (value or {}).get(key)
        assert facts.get(label) == (None if value is None else ", ".join(map(str, leaves(value)))), label
    assert facts.pop("Minimum OS") == "iOS 18, macOS 15"
    expected = [[file["path"], str(file["bytes"]), file["sha256"]] for file in report["files"]]
    for package in report.get("components", [report]):
        formats = ", ".join(f"{name}: {count}" for name, count in package["weights"]["formats"].items())
        expected.append([package["package"], str(package["package_bytes"]), formats])
        for function in package["functions"]:
            for role in ["Input", "State", "Output"]:
                for each in function[f"{role.lower()}s"]:
                    said = role + ", optional" * ("optional" in each)
                    expected.append([function["name"], said, each["name"], each["dtype"], shape_of(each)])
    assert sorted(row for row in rows if len(row) > 2 and row[0] not in ("Path", "Package", "Function")) == sorted(
        expected
    )
    figures = re.findall(r"(?<![\w.])-?\d[\d.e+-]*(?![\w.])", " ".join(facts.values()))
    assert figures and set(figures) <= set(map(str, leaves(report)))
    text = (folder / "README.md").read_text()
    assert "No Apple device has run it" in text and "No licence came with the source" in text


@pytest.mark.parametrize(
    "options",
    [
        "--quantize fp16 --stateless --max-context-length 40 --max-kl 0.25",
        "--quantize lut4 --int8-table --max-query-length 7 --max-kl 9 --revision 'it'\\''s $HOME'",
        "--calibrate self --calibration-tokens 50 --math exact",
    ],
)
def test_the_command_makes_the_release_again(pippin, convert, source, folder, options):
    convert(*shlex.split(options), "--force")
    words = shlex.split(read(folder)[2][-1])
    assert words[:2] == ["pippin", "convert"]
    pippin(*words[1:], cwd=source.parent)
    shutil.rmtree(source)
    assert content_of(source.parent) == content_of(folder)


def test_the_command_has_every_option_that_changes_a_byte(pippin):
    options = set(re.findall(r"^  --([\w-]+)", pippin("convert", "--help").stdout, re.MULTILINE))
    recorded = set(re.findall(r"[\w-]+", (ROOT / "src/tasks/convert/provenance.c").read_text().replace("--", " ")))
    assert options - recorded <= {"force", "threads", "json", "help"}


def test_a_hub_source_gives_its_name_and_licence_and_nothing_private(convert, source, folder, tmp_path):
    (tmp_path / "secret-notes.txt").write_text("What only I know. " * 9)
    with MockHub() as hub:
        commit = hub.publish(content_of(source), name="some-one/tiny")
        env = hub.environment(tmp_path / "home") | {"HF_TOKEN": "hf_secret"}
        convert("--calibrate", tmp_path / "secret-notes.txt", model="some-one/tiny", env=env)
    data, _, blocks = read(folder)
    assert (data.base_model, data.license, data.pipeline_tag) == ("some-one/tiny", "apache-2.0", "text-generation")
    assert f"--revision {commit}" in blocks[-1] and "--calibrate FILE" in blocks[-1]
    for name, content in content_of(folder).items():
        assert not any(word.encode() in content for word in [str(tmp_path), "secret", "only I", "127.0.0.1"]), name


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (b"\xef\xbb\xbf\r\n---\r\nlicense: 'mit' # Yes.\r\n---\r\n\xff\x00: {", {"license": "mit"}),
        (b"---\nlicense:\n- mit\n- no\n---", {"license": ["mit", "no"]}),
        (
            '---\nlicense: other\nlicense_name: "é\\n---\\n\\"😀"\nlicense_link: https://a.example/b#c\n---\n'.encode(),
            {"license": "other", "license_name": 'é\n---\n"😀', "license_link": "https://a.example/b#c"},
        ),
        (b"license: mit\n", {}),
        (b"---\nlicense: [\n---\n", {}),
        (b"---\nlicense:\n---\n", {}),
        (b"---\nlicense: {a: b}\n---\n", {}),
    ],
)
def test_the_licence_comes_from_the_sources_card(convert, source, folder, card, expected):
    (source / "README.md").write_bytes(card)
    (source / "NOTICE").write_text("Theirs")
    assert convert()["source"] == {"name": "tiny", "revision": None} | expected
    assert {key: value for key, value in read(folder)[0].to_dict().items() if "license" in key} == expected
    assert "copied from the source unchanged: NOTICE." in (folder / "README.md").read_text()


def test_names_stay_text(convert, source, folder):
    name, revision = "-<b>*a*|`[x](y)``` &amp; _é_ #", "\n```\n# <script>"
    convert("--revision", revision, model=source.rename(source.with_name(name)), name=f"{name}.mlpackage")
    _, rows, blocks = read(folder)
    assert ["Source", name] in rows and [f"{name}.mlpackage"] in [row[:1] for row in rows]
    assert shlex.split(blocks[-1])[2:] == ["--output", f"{name}.mlpackage", "--revision", revision, "--", name]
    page = MARKDOWN.render(ModelCard.load(folder / "README.md").text)
    assert not re.search("<(b|em|a|script)[ >]", page) and page.count("<h1>") == 1
    assert "<h1>-&lt;b&gt;*a*|`[x](y)``` &amp;amp; _é_ # for Core ML</h1>" in page


@pytest.mark.parametrize("name", ["README.md", "scripts/generate.py", "examples/swift/Sources/Chat/Chat.swift"])
@pytest.mark.parametrize("how", ["written", "edited", "linked"])
def test_what_the_user_wrote_is_kept(pippin, convert, folder, tmp_path, name, how):
    path = folder / name
    if how == "written":
        path.parent.mkdir(parents=True)
        path.write_text("Mine\n")
    else:
        convert()
        path.write_text(path.read_text().replace("Core ML", "Core AI", 1))
    if how == "linked":
        path.symlink_to(path.rename(tmp_path / "elsewhere"))
    before = path.read_bytes()
    report = convert("--force", "--quantize", "fp16")
    assert [name.startswith(kept) for kept in report["kept"]] == [True]
    assert path.read_bytes() == before and path.is_symlink() == (how == "linked")
    assert name == "README.md" or ["Weights", "fp16"] in read(folder)[1]
    if how == "edited":
        pippin("validate", folder, "--threads", 1, "--skip", "compile")


def test_a_file_in_place_of_a_folder_is_kept(convert, folder):
    folder.mkdir()
    (folder / "scripts").write_text("Mine")
    assert convert()["kept"] == ["scripts/generate.py"] and (folder / "scripts").read_text() == "Mine"


def test_the_sources_own_card_is_kept(pippin, source):
    before = (source / "README.md").read_bytes()
    assert "kept         README.md" in pippin("convert", source, "--output", source / "a.mlpackage", "--force").stdout
    assert (source / "README.md").read_bytes() == before


def test_one_card_covers_a_folder_in_any_order(convert, folder, tmp_path):
    jobs = [lambda: convert(), lambda: convert("--quantize", "fp16", name="b.mlpackage")]
    jobs.append(lambda: convert(model=small.drafter(tmp_path / "drafter"), name="0-bundle"))
    contents = []
    for order in jobs, jobs[::-1]:
        shutil.rmtree(folder, ignore_errors=True)
        assert not any("kept" in job() for job in order)
        contents.append(content_of(folder))
    data, rows, _ = read(folder)
    assert contents[0] == contents[1] and data.license is None  # The drafter has none.
    assert [row[1] for row in rows if row[0] == "Weights"] == ["int8", "fp16"]
    assert [row[0] for row in rows].count("tokenizer.json") == 1
    shutil.rmtree(folder / "b.mlpackage")
    (folder / "validation/0-bundle-export.json").write_text("{")
    convert()
    assert read(folder)[0].license == "apache-2.0" and "b.mlpackage" not in (folder / "README.md").read_text()


def test_the_examples_follow_the_kind_of_model(convert, folder, tmp_path):
    convert()
    assert (folder / "scripts/generate.py").read_text().startswith((ROOT / "examples/python/generate.py").read_text())
    convert("--force", "--functions", "L320_N8", model=small.decision_model(tmp_path / "decider"))
    assert [path.name for path in (folder / "scripts").iterdir()] == ["decide.py"]
    assert sorted(path.name for path in (folder / "examples/swift/Sources").iterdir()) == ["Decide", "Support"]


def test_a_stored_release_gains_a_card_and_still_validates(pippin, convert, folder, tmp_path):
    shutil.copytree(DATA / "released/model", folder)
    report = json.loads((folder / "validation/model-export.json").read_text())
    convert(model=small.drafter(tmp_path / "drafter"), name="bundle")
    assert ["model.mlpackage", str(report["package_bytes"])] in [row[:2] for row in read(folder)[1]]
    pippin("validate", folder / "model.mlpackage", "--threads", 1, "--skip", "compile")
