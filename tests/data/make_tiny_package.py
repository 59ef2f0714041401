"""Writes tiny.mlpackage: as many of the format's features as fit in a few kilobytes. It needs coremltools.

tiny.mlmodelc is what tests/support/compiled_folders.py makes of it.
"""

import tempfile
from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

TARGET = ct.target.iOS18
STEP_INPUTS = [mb.TensorSpec((get_new_symbol(), 8), types.fp16), mb.StateTensorSpec((1, 4), types.fp16)]


@mb.program(input_specs=STEP_INPUTS, opset_version=TARGET)
def step(rows, total):
    data = (np.arange(32) % 16 - 8).reshape(4, 8).astype(types.np_int4_dtype)
    weight = mb.constexpr_blockwise_shift_scale(data=data, scale=np.full((4, 1), 0.5, np.float16), name="weight")
    projected = mb.linear(x=rows, weight=weight, name="projected")
    summed = mb.add(x=mb.read_state(input=total), y=mb.reduce_sum(x=projected, axes=[-2], keep_dims=True))
    return mb.concat(values=[projected, mb.coreml_update_state(state=total, value=summed)], axis=0, name="joined")


@mb.program(input_specs=[mb.TensorSpec((get_new_symbol(), 12), types.fp32)], opset_version=TARGET)
def shift(grid):
    return mb.add(x=grid, y=np.arange(12, dtype=np.float32), name="shifted")


def main():
    inputs = {
        step: ct.TensorType("rows", (ct.RangeDim(1, 16, default=2), 8), np.float16),
        shift: ct.TensorType("grid", ct.EnumeratedShapes([(1, 12), (3, 12), (5, 12)], default=(3, 12)), np.float32),
    }
    output = Path(__file__).parent / "tiny.mlpackage"
    with tempfile.TemporaryDirectory() as scratch:
        functions = ct.utils.MultiFunctionDescriptor()
        for name, program in {"shift": shift, "step": step}.items():
            model = ct.convert(
                program,
                inputs=[inputs[program]],
                minimum_deployment_target=TARGET,
                compute_precision=ct.precision.FLOAT32,
                skip_model_load=True,
            )
            model.save(f"{scratch}/{name}.mlpackage")
            functions.add_function(f"{scratch}/{name}.mlpackage", "main", name)
        functions.default_function_name = "step"
        ct.utils.save_multifunction(functions, f"{scratch}/both.mlpackage")
        model = ct.models.MLModel(f"{scratch}/both.mlpackage", skip_model_load=True)
        model.author = "pippin"
        model.user_defined_metadata["purpose"] = "reader tests"
        model.save(str(output))


if __name__ == "__main__":
    main()
