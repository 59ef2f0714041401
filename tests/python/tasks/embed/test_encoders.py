"""Embeddings beside sentence-transformers', from checkpoints and from packages."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pippin as binding
from support import encoder_models as encoders
from support import small_checkpoints
from support.encoder_models import TEXTS, TINY, cosines, edit_json, expected, tiny
from support.validation import validate

SLOW = pytest.mark.skipif(not os.environ.get("PIPPIN_SLOW_TESTS"), reason="needs PIPPIN_SLOW_TESTS=1")


def embed(path, texts=TEXTS, **opening):
    return binding.Model(path, **opening).embed(texts, truncate=True)


def assert_near(actual, wanted, share):
    assert actual.shape == wanted.shape
    assert (np.linalg.norm(actual - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max() < share


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(tiny(name), tmp_path / name)


@pytest.fixture(scope="module")
def release(pippin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for name in TINY:
        pippin("convert", tiny(name), "--output", folder / name / "model.mlpackage")
    return folder


@pytest.mark.parametrize("name", TINY)
def test_a_checkpoint_gives_the_oracles_embeddings(name):
    assert_near(embed(tiny(name), math="exact"), expected(name), 5e-5)
    assert_near(embed(tiny(name)), expected(name), 3e-3)


def test_prompts():
    model = binding.Model(tiny("prompts"), math="exact")
    assert_near(model.embed(TEXTS, prompt_name="passage", truncate=True), expected("prompts", "passage"), 5e-5)
    assert_near(model.embed(TEXTS, prompt="text ", truncate=True), expected("prompts", "passage"), 5e-5)
    assert_near(model.embed(TEXTS, prompt="", truncate=True), expected("prompts", "bare"), 5e-5)
    with pytest.raises(binding.ArgumentError, match=r"no prompt named 'title'; it has .*passage"):
        model.embed("a", prompt_name="title")
    with pytest.raises(binding.LimitError, match="the prompt alone"):
        model.embed("a", prompt="a " * 60, truncate=True)


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_special_tokens_in_a_text_stay_text_unless_asked(name):
    model, text = binding.Model(tiny(name), math="exact"), ["a [SEP] b <pad> c </s>"]
    assert_near(model.embed(text, parse_special=True), expected(name, "special"), 5e-5)
    assert cosines(model.embed(text), expected(name, "special")) < 0.999


@pytest.mark.parametrize("opening", [{}, {"quantize": "int8"}, {"math": "exact"}], ids=str)
def test_a_text_gets_the_bits_that_it_gets_alone(opening):
    texts = TEXTS + ["x"] * 70 + [encoders.LONG[i : i + i % 90] for i in range(100)]
    model = binding.Model(tiny("prompts"), threads=1, **opening)
    alone = np.stack([model.embed(text, truncate=True) for text in texts])
    for threads in [1, 3]:
        assert embed(tiny("prompts"), texts, threads=threads, **opening).tobytes() == alone.tobytes()
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda _: model.embed(texts, truncate=True), range(2)):
            assert found.tobytes() == alone.tobytes()


def test_fusing_changes_no_bit_of_an_mlp(pippin, copy):
    """Its width is no multiple of a panel. Attention is switched off, since fusing that does change bits."""
    folder = copy("bert")
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if ".intermediate." in name:
            tensors[name] = tensor[:75]
        elif name.endswith(".output.dense.weight"):
            tensors[name] = tensor * 0 if ".attention." in name else tensor[:, :75].copy()
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", intermediate_size=75)
    (folder / "texts.txt").write_text("\n".join(TEXTS[:3]))
    for options in [["--math", "exact"], ["--quantize", "int8"]]:
        arguments = ["embed", folder, folder / "texts.txt", *options]
        assert pippin(*arguments).stdout == pippin(*arguments, "--no-passes").stdout


def test_the_length_is_a_limit(release):
    model = binding.Model(tiny("bert"))
    assert model.is_encoder and model.embed("x " * 62).shape == (64,) and model.embed([]).shape == (0, 64)
    with pytest.raises(binding.LimitError, match="text 2: the text has 65 tokens; the limit is 64"):
        model.embed(["x", "x " * 63])
    with pytest.raises(binding.LimitError, match="far more tokens"):
        model.embed("x " * 10**5)
    assert (model.embed("x " * 63, truncate=True) == model.embed("x " * 62)).all()
    binding.Model(tiny("bert"), context=72).embed("x " * 70)
    with pytest.raises(binding.LimitError, match="the limit is 10"):
        binding.Model(release / "bert", context=10).embed("x " * 9)
    for path, context in [(tiny("roberta"), 71), (release / "bert", 65), (tiny("bert"), 2)]:
        with pytest.raises(binding.LimitError, match=str(context)):
            binding.Model(path, context=context).embed("x")


def test_normalize():
    wanted = expected("roberta")
    found = binding.Model(tiny("roberta"), math="exact").embed(TEXTS, truncate=True, normalize=True)
    assert_near(found, wanted / np.linalg.norm(wanted, axis=1, keepdims=True), 5e-5)


def test_wrong_calls(tmp_path):
    model = binding.Model(tiny("bert"))
    for texts, message in [
        (["a", None], "text 2 is of type NoneType"),
        (["a", "\ud800"], "text 2: .* not valid UTF-8"),
    ]:
        with pytest.raises(binding.ArgumentError, match=message):
            model.embed(texts)
    with pytest.raises(binding.UnsupportedError, match="is an encoder"):
        model.generate("a").result()
    with pytest.raises(binding.UnsupportedError, match="is no encoder"):
        binding.Model(small_checkpoints.language_model(tmp_path / "chat")).embed("a")


def test_files_as_older_versions_saved_them(copy):
    folder = copy("bert")
    old = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    tensors = {"bert.embeddings.position_ids": np.arange(72)[None], "cls.predictions.bias": np.zeros(3, np.float32)}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors["bert." + next((name.replace(*pair) for pair in old.items() if pair[0] in name), name)] = tensor
    save_file(tensors, folder / "model.safetensors")
    modules = json.loads((folder / "modules.json").read_text())
    for module in modules:
        module["type"] = "sentence_transformers.models." + module["type"].split(".")[-1]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true}')
    shutil.rmtree(folder / "2_Normalize")
    assert embed(folder).tobytes() == embed(tiny("bert")).tobytes()


def test_the_older_switches_join_their_poolings_in_order(copy):
    folder = copy("prompts")
    names = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
    switches = {f"pooling_mode_{name}": True for name in names}
    (folder / "1_Pooling/config.json").write_text(json.dumps(switches | {"include_prompt": False}))
    found = embed(folder, math="exact").reshape(-1, 6, 64)
    assert_near(found[:, ::-1], expected("prompts").reshape(-1, 6, 64), 1e-4)


@pytest.mark.parametrize(
    "change", [{"do_lower_case": False}, {"strip_accents": False}, {"tokenize_chinese_chars": False}], ids=str
)
def test_a_tokenizers_config_outranks_its_normalizer(copy, change):
    from transformers import AutoTokenizer

    folder = copy("bert")
    edit_json(folder / "tokenizer_config.json", **change)
    wanted = AutoTokenizer.from_pretrained(folder).encode(TEXTS[4])
    assert binding.Model(folder).tokenize(TEXTS[4]) == wanted != binding.Model(tiny("bert")).tokenize(TEXTS[4])


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("config.json", {"architectures": ["BertForSequenceClassification"]}, "BertForSequenceClassification"),
        ("config.json", {"num_hidden_layers": 1}, "has no place"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 3}}}, "processing_kwargs"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, "max_seq_length"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "title"}, "title"),
        ("config_sentence_transformers.json", {"prompts": {"query": 3}}, "prompts"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
        ("2_Dense/config.json", {"activation_function": "own.Tanh"}, "own.Tanh"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("2_Dense/config.json", {"use_residual": False}, "residual.weight"),
        ("2_Dense/config.json", {"out_features": 5}, "has the shape"),
        ("modules.json", ("Dropout", "LSTM"), "LSTM"),
        ("modules.json", ("2_Dense", "../2_Dense"), "a path in the folder"),
        ("modules.json", None, "but not modules.json"),
        ("1_Pooling/config.json", None, "1_Pooling/config.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_change_an_embedding_is_refused(copy, file, change, message):
    path = copy("modules") / file
    if isinstance(change, dict):
        edit_json(path, **change)
    elif change:
        path.write_text(path.read_text().replace(*change))
    else:
        path.unlink()
    with pytest.raises(binding.Error, match=message):
        binding.Model(str(path).removesuffix(file))


@pytest.mark.parametrize("name", TINY)
def test_a_package_gives_them_too_and_validates(pippin, release, name):
    assert_near(embed(release / name), expected(name), 3e-3)
    assert_near(embed(release / name, math="fp16"), expected(name), 1e-2)
    report = validate(pippin, release / name / "model.mlpackage", "--against", tiny(name))
    assert report.failed == {} and report.skipped == {"cache", "compile"}
    (function,) = pippin.json("inspect", release / name)["functions"]
    assert function["unfused"] == [] and function["ops_after"]["mlp"] == function["ops_after"]["attention"] == 2


@pytest.mark.parametrize("name", TINY)
def test_coremltools_rebuilds_a_package_and_numpy_runs_it_in_fp16(release, name):
    from support.mil_evaluator import Evaluator, load_program

    model = binding.Model(release / name)
    inputs = {"input_ids": np.array([model.tokenize(TEXTS[0].lower() if name == "prompts" else TEXTS[0])])}
    if name == "prompts":
        inputs["prompt_length"] = np.array([0])
    found = Evaluator(load_program(model.path), fp16=True).predict(inputs)["embedding"]
    assert_near(found, expected(name, "bare")[:1], 1e-2)


def test_validate_finds_another_pooling_length_or_prompt(pippin, release, copy):
    for file, change, message in [
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, "too far apart"),
        ("config_sentence_transformers.json", {"prompts": {"query": "a"}}, "not the source's"),
    ]:
        source = copy("bert")
        edit_json(source / file, **change)
        assert message in validate(pippin, release / "bert/model.mlpackage", "--against", source).failed["parity"]
        shutil.rmtree(source)
    modules = copy("bert") / "modules.json"
    modules.write_text(json.dumps(json.loads(modules.read_text())[:2]))
    assert (
        "lengths differ"
        in validate(pippin, release / "bert/model.mlpackage", "--against", modules.parent).failed["parity"]
    )


def test_validate_finds_an_overflow(pippin, copy, tmp_path):
    folder = copy("bert")
    tensors = load_file(folder / "model.safetensors")
    tensors["encoder.layer.0.intermediate.dense.weight"] *= 30000
    save_file(tensors, folder / "model.safetensors")
    pippin("convert", folder, "--output", tmp_path / "out/model.mlpackage")
    assert "overflows fp16" in validate(pippin, tmp_path / "out/model.mlpackage").failed["fp16"]


def test_converts_options(pippin, tmp_path):
    arguments = ["convert", tiny("bert"), "--output", tmp_path / "model.mlpackage"]
    for option in [["--stateless"], ["--calibrate", "self"], ["--max-kl", 1], ["--max-query-length", 8]]:
        assert "is an encoder" in pippin.fails(*arguments, *option)
    report = pippin.json(*arguments, "--int8-table", "--max-context-length", 20)
    assert (report["kind"], report["max_context_length"]) == ("encoder", 20)
    assert report["weights"]["formats"]["int4"] == 12 and report["weights"]["formats"]["int8"] == 1
    assert 0.9 < report["loss"]["min_cosine"] < 0.9999


@pytest.mark.parametrize(
    "repository",
    [
        encoders.MINILM,
        pytest.param("intfloat/e5-small-v2", marks=SLOW),
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", marks=SLOW),
    ],
)
def test_published_encoders(pippin, tmp_path, repository):
    source, wanted = encoders.published(repository), encoders.published_embeddings(repository)
    for name in ["fp16", "int8"]:
        pippin("convert", source, "--output", tmp_path / name / "model.mlpackage", "--quantize", name)
    found = {
        "checkpoint": embed(source),
        "fp16": embed(tmp_path / "fp16"),
        "true fp16": embed(tmp_path / "fp16", math="fp16"),
        "int8": embed(tmp_path / "int8", math="exact"),
        "int8 inputs": embed(tmp_path / "int8"),
    }
    least = {name: cosines(rows, wanted).min() for name, rows in found.items()}
    sentences = cosines(found["int8 inputs"], wanted)[[len(text) > 1 for text in TEXTS]].min()
    print(repository, least, sentences)
    assert min(least["checkpoint"], least["fp16"], least["true fp16"]) >= 0.9999
    assert min(least["int8"], sentences) >= 0.999
    assert least["int8 inputs"] >= 0.998  # The special tokens' outliers rule an empty text.
    assert_near(found["checkpoint"], wanted, 5e-3)


@SLOW
@pytest.mark.parametrize("repository", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_published_masked_language_models(repository):
    """Their means are nearly parallel whatever the text, so this compares distances."""
    source, wanted = encoders.published(repository), encoders.published_embeddings(repository)
    exact, fast = embed(source, math="exact"), embed(source)
    print(repository, cosines(exact, wanted).min(), np.abs(exact - wanted).max(), cosines(fast, wanted).min())
    assert_near(exact, wanted, 1e-4)
    assert cosines(fast, wanted).min() >= 0.9999
