"""The failures that are understood. docs/reference/ops.md gives the reason for each; they still count as failures."""

from __future__ import annotations

import re
from typing import Any

FP32 = r"precision='fp32'"
# Each cause has patterns for the case's name, its parameters and its message. The last bounds the error, if any.
CAUSES = {
    "fp16 data at fp32 tolerance": (
        r"test_(conv|recurrent|normalization|compression|image_resizing)\.py",
        FP32 + r".*(float16|fp16)",
        r"Max absolute difference among violations: 0\.0[01]",
    ),
    "NeuralNetwork model": (r"::test_(type_inference_dynamic_x_with_groups|slice_by_index)", "", r"\.mlmodel"),
    "unchecked index": (r"TestScatter::test_ios17_invalid_indices", "validate_indices=False", "outside an axis"),
    "7.899 for 7.9": (r"TestCropResize::test_builder_to_backend_ios1[67]", FP32, r"1 / 12 .*: 0\.000999"),
    "box outside the image": (
        r"iOS15/.*TestCropResize::test_builder_to_backend_smoke",
        "",
        "Mismatched elements: 4 / 4",
    ),
    "rank 3 response norm": (r"LocalResponseNorm::test_builder_to_backend_smoke", FP32, r"violations: 0\.01096"),
    "count of casts": (r"iOS15/.*TestResample::test_builder_to_backend_smoke", FP32, r"^AssertionError$"),
    "chance": (r"TestRandomCategorical::test_builder_to_backend_stress", "", r"^AssertionError$"),
    "timed in Python": (r"::test_efficient_type_inference", "", r"^AssertionError$"),
}


def cause(failure: dict[str, Any]) -> str | None:
    fields = failure["case"], failure["parameters"], failure["reason"]
    return next((name for name, patterns in CAUSES.items() if all(map(re.search, patterns, fields))), None)
