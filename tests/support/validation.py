"""Running `pippin validate`, and reading its report."""

import json
import shutil

RUN_CHECKS = ["logits", "cache", "fp16", "parity", "chat"]
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


class Report(dict):
    """The JSON, with its checks by name."""

    def __init__(self, members):
        super().__init__(members)
        self.statuses = {check["name"]: check["status"] for check in self["checks"]}
        self.details = {check["name"]: check["detail"] for check in self["checks"]}
        self.failed = {check["name"]: check["detail"] for check in self["checks"] if check["status"] == "failed"}
        self.skipped = {name for name, status in self.statuses.items() if status == "skipped"}


def validate(pippin, *arguments, env=None):
    """Without a PATH, so that a Mac's own xcrun is not found."""
    result = pippin.run("validate", *arguments, "--json", env={"PATH": "", **(env or {})})
    assert result.stdout, result.stderr
    report = Report(json.loads(result.stdout))
    assert report["ok"] == (not report.failed) == (result.returncode == 0) and result.returncode in (0, 1)
    assert all(report.details.values())
    return report


def edited_checkpoint(source, target, edit):
    from safetensors import torch

    shutil.copytree(source, target)
    tensors = torch.load_file(source / "model.safetensors")
    edit(tensors)
    torch.save_file(tensors, target / "model.safetensors")
    return target
