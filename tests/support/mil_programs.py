"""Tiny packages from coremltools' builder, with their ops as written."""

import gc

import coremltools as ct
from coremltools.converters.mil import Builder as mb


def cut(x, axis, begin, end, squeeze=False):
    begins, ends = [0] * x.rank, list(x.shape)
    begins[axis], ends[axis] = begin, end
    return mb.slice_by_index(x=x, begin=begins, end=ends, squeeze_mask=[squeeze and i == axis for i in range(x.rank)])


def save(build, specs, path):
    """Returns the names of the inputs."""
    program = mb.program(specs, opset_version=ct.target.iOS18)(build)
    gc.freeze()  # The converter collects garbage several times, which would otherwise take most of its time.
    ct.convert(
        program,
        minimum_deployment_target=ct.target.iOS18,
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(path))
    gc.unfreeze()
    return list(program.functions["main"].inputs)
