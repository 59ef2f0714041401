"""Writes the packages that the graph target edits, with random weights. Those that exist are left alone, because the
stored cases are edits of exactly these bytes."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from support import small_checkpoints  # noqa: E402

CONVERTED = {
    "converted-int4": (small_checkpoints.language_model, "--quantize int4 --max-context-length 16"),
    "converted-stateless": (small_checkpoints.language_model, "--quantize lut4 --stateless --max-context-length 4"),
    "converted-hybrid": (small_checkpoints.hybrid, "--quantize int8 --max-context-length 16 --max-query-length 4"),
}
TRACED = {"traced-int4": ("int4", "fused"), "traced-lut4": ("lut4", "eager"), "traced-int8": ("int8", "sdpa")}


def convert(path, scratch, write, options):
    made = scratch / "release/model.mlpackage"
    command = [HERE.parents[1] / "build/pippin", "convert", write(scratch / "source"), "--output", made]
    subprocess.run([*command, *options.split()], check=True)
    shutil.copytree(made, path)


def trace(path, scratch, quantize, attention):
    import coremltools.optimize.coreml as cto
    import torch
    from transformers import AttentionInterface, AutoModelForCausalLM

    from support import coremltools_export as exporter

    AttentionInterface.register("fused", exporter.fused_attention)
    source = small_checkpoints.language_model(scratch)
    lm = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation=attention)
    settings = argparse.Namespace(stateless=False, max_context_length=16, max_query_length=8, attention=attention)
    if quantize == "lut4":
        compress, config = cto.palettize_weights, cto.OpPalettizerConfig(mode="uniform", nbits=4, weight_threshold=256)
    else:
        compress, granularity = cto.linear_quantize_weights, "per_block" if quantize == "int4" else "per_channel"
        config = cto.OpLinearQuantizerConfig(dtype=quantize, granularity=granularity, weight_threshold=256)
    compress(exporter.convert(lm.eval(), settings), cto.OptimizationConfig(config)).save(str(path))


for make, recipes in ((convert, CONVERTED), (trace, TRACED)):
    for name, recipe in recipes.items():
        if not (package := HERE / "packages" / f"{name}.mlpackage").exists():
            with tempfile.TemporaryDirectory() as folder:
                make(package, Path(folder), *recipe)
