"""Writes blocks.mlpackage: a classifier of an image of three pixels, with a `cond` and a list in a `while_loop`."""

from pathlib import Path

import coremltools as ct
from coremltools.converters.mil import Builder as mb


@mb.program([mb.TensorSpec((1, 1, 1, 3))], opset_version=ct.target.iOS17)
def program(x):
    """3 x + 1, as the sum of 2 x and x + 1."""
    row = mb.reshape(x=x, shape=[3])

    def body(i, terms):
        first = mb.equal(x=i, y=0)
        term = mb.cond(pred=first, _true_fn=lambda: mb.mul(x=row, y=2.0), _false_fn=lambda: mb.add(x=row, y=1.0))
        return mb.add(x=i, y=1), mb.list_write(ls=terms, index=i, value=term)

    start = (0, mb.make_list(init_length=1, elem_shape=(3,)))
    _, terms = mb.while_loop(_cond=lambda i, terms: mb.less(x=i, y=2), _body=body, loop_vars=start)
    return mb.reduce_sum(x=mb.list_gather(ls=terms, indices=[0, 1]), axes=[0])


ct.convert(
    program,
    minimum_deployment_target=ct.target.iOS17,
    compute_precision=ct.precision.FLOAT32,
    inputs=[ct.ImageType("x", shape=(1, 1, 1, 3), color_layout=ct.colorlayout.GRAYSCALE)],
    classifier_config=ct.ClassifierConfig([10, 20, 30]),
).save(str(Path(__file__).with_name("blocks.mlpackage")))
