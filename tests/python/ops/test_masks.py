"""A mask with finite entries hides a key only from scores that are smaller than those entries."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

SHAPE = (1, 2, 70, 16)
CAUSAL = np.triu(np.full((1, 1, 70, 70), -1e4, np.float32), 1)


def write_attention(folder):
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    def program(q, k, v, mask):
        def attend(mask, **name):
            return mb.scaled_dot_product_attention(query=q, key=k, value=v, attn_mask=mask, **name)

        row = mb.slice_by_index(x=attend(mb.mul(x=mask, y=1.5)), begin=[0, 0, 3, 0], end=[1, 2, 4, 16], name="row")
        return attend(mask, name="given"), attend(CAUSAL, name="constant"), row

    specs = [mb.TensorSpec(shape) for shape in (SHAPE, SHAPE, SHAPE, CAUSAL.shape)]
    ct.convert(
        mb.program(specs, opset_version=ct.target.iOS18)(program),
        minimum_deployment_target=ct.target.iOS18,
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))


@pytest.mark.parametrize("entry", [-1e4, -65504, -np.inf])
@pytest.mark.parametrize("outlier", [1, 1e6])
def test_predict_adds_the_mask_as_pytorch_does(pippin, cached, tmp_path, entry, outlier):
    import torch

    package = cached("masked-attention-1", write_attention) / "model.mlpackage"
    assert pippin.json("inspect", package)["functions"][0]["ops_after"]["attention"] == 3
    q, k, v = np.random.default_rng(0).standard_normal((3, *SHAPE), np.float32)
    k[:, :, -1] *= outlier  # Only the last row is meant to see it.
    mask = np.where(CAUSAL, entry, 0).astype(np.float32)
    save_file({"q": q, "k": k, "v": v, "mask": mask}, tmp_path / "in")
    pippin("predict", package, "--input", tmp_path / "in", "--output", tmp_path / "out")

    def attend(mask):
        return torch.nn.functional.scaled_dot_product_attention(*map(torch.from_numpy, (q, k, v, mask))).numpy()

    found = load_file(tmp_path / "out")
    assert found["given"] == pytest.approx(attend(mask), abs=1e-5)
    assert found["constant"] == pytest.approx(attend(CAUSAL), abs=1e-5)
    assert found["row"] == pytest.approx(attend(mask * 1.5)[:, :, 3:4], abs=1e-5)
