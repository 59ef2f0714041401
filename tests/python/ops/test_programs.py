"""What coremltools' op suite leaves out: images, classifiers, flexible inputs, limits, and some ops against PyTorch."""

import coremltools as ct
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types
from PIL import Image

from pippin import coreml
from pippin.errors import ArgumentError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 5, 6)).astype(np.float32)


@pytest.fixture(autouse=True, scope="module")
def plug_in():
    coreml.install(threads=2, force=True)
    yield
    coreml.uninstall()


def convert(build, *shapes, dtype=types.fp32, target=ct.target.iOS17, **options):
    program = mb.program([mb.TensorSpec(shape, dtype) for shape in shapes], opset_version=target)(build)
    if "outputs" in options:  # The converter heeds these only for the programs that it builds itself.
        program.functions["main"].set_output_types(options["outputs"])
    if not options:
        options = {"pass_pipeline": ct.PassPipeline.EMPTY}
    return ct.convert(program, minimum_deployment_target=target, compute_precision=ct.precision.FLOAT32, **options)


def results(model, **inputs):
    outputs = model.predict(inputs)
    return [outputs[feature.name] for feature in model.get_spec().description.output]


def assert_matches_torch(pairs, **options):
    """Each pair is an op over a MIL variable and the same over a tensor."""
    model = convert(lambda x: [build(x) for build, _ in pairs], X.shape, **options)
    for index, (got, (_, oracle)) in enumerate(zip(results(model, x=X), pairs, strict=True)):
        want = oracle(torch.from_numpy(X)).numpy()
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True, err_msg=f"pair {index}")


@pytest.mark.parametrize("layout", ["RGB", "BGR", "GRAYSCALE"])
def test_an_image_goes_in_and_comes_out(layout):
    colors, channels = ct.colorlayout[layout], 1 if layout == "GRAYSCALE" else 3
    pixels = RANDOM.integers(0, 256, (4, 6, channels), dtype=np.uint8)
    model = convert(
        lambda x: [mb.identity(x=x, name="planes"), mb.sub(x=255.0, y=x, name="negative")],
        (1, channels, 4, 6),
        inputs=[ct.ImageType("x", shape=(1, channels, 4, 6), color_layout=colors)],
        outputs=[ct.TensorType("planes"), ct.ImageType("negative", color_layout=colors)],
    )
    got = model.predict({"x": Image.fromarray(pixels.squeeze())})
    ordered = pixels[..., ::-1] if layout == "BGR" else pixels
    np.testing.assert_array_equal(got["planes"], ordered.transpose(2, 0, 1)[None])
    np.testing.assert_array_equal(np.atleast_3d(got["negative"])[..., :channels], 255 - pixels)


@pytest.mark.parametrize(
    "shape, refusal",
    [
        (ct.EnumeratedShapes([(1, 3, 2, 4), (1, 3, 6, 8)]), r"\[1, 3, 2, 4\], \[1, 3, 6, 8\]"),
        (ct.Shape((1, 3, ct.RangeDim(2, 6), ct.RangeDim(4, 8))), r"from \[1, 3, 2, 4\] to \[1, 3, 6, 8\]"),
    ],
    ids=["enumerated", "ranged"],
)
def test_an_image_has_the_sizes_that_were_declared(shape, refusal):
    image = ct.ImageType("x", shape=shape, scale=0.5, bias=[1, 2, 3])
    model = convert(lambda x: mb.relu(x=x), (1, 3, get_new_symbol(), get_new_symbol()), inputs=[image])
    (got,) = results(model, x=Image.new("RGB", (8, 6), (10, 20, 30)))
    np.testing.assert_array_equal(got, np.broadcast_to(np.reshape([6, 12, 18], (3, 1, 1)), (1, 3, 6, 8)))
    with pytest.raises(ArgumentError, match=refusal):
        results(model, x=Image.new("RGB", (6, 8)))


@pytest.mark.parametrize("labels", [["cat", "dög", "eel"], [7, -1, 2**40]], ids=["strings", "integers"])
def test_a_classifier_gives_a_label_and_a_dictionary(labels):
    model = convert(lambda x: mb.softmax(x=x), (1, 3), classifier_config=ct.ClassifierConfig(labels))
    got = model.predict({"x": np.log([[0.25, 0.125, 0.625]])})
    assert got["classLabel"] == labels[2]
    assert got["classLabel_probs"] == pytest.approx(dict(zip(labels, [0.25, 0.125, 0.625], strict=True)))


def test_an_optional_input_has_its_default():
    inputs = [ct.TensorType("x", shape=(3,)), ct.TensorType("y", shape=(3,), default_value=np.full(3, 2.5, np.float32))]
    model = convert(lambda x, y: mb.add(x=x, y=y), (3,), (3,), inputs=inputs)
    assert results(model, x=np.arange(3.0))[0].tolist() == [2.5, 3.5, 4.5]
    assert results(model, x=np.arange(3.0), y=np.ones(3))[0].tolist() == [1, 2, 3]


def test_a_wrong_input_is_told_what_was_expected():
    choices = ct.TensorType("x", shape=ct.EnumeratedShapes([(2,), (5,)]), dtype=np.int32)
    model = convert(lambda x: mb.add(x=x, y=1), (get_new_symbol(),), dtype=types.int32, inputs=[choices])
    assert results(model, x=np.arange(5))[0].tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(ArgumentError, match=r"shape \[3\]; expected one of the listed shapes: \[2\], \[5\]"):
        results(model, x=np.arange(3))
    with pytest.raises(ArgumentError, match=r"x is int32, which cannot hold 0\.5"):
        results(model, x=np.full(2, 0.5))


def test_an_unknown_op_in_a_block_is_named_at_load(pippin, tmp_path):
    def build(x):
        return mb.cond(
            pred=mb.cast(x=mb.squeeze(x=x), dtype="bool"), _true_fn=lambda: mb.sin(x=x), _false_fn=lambda: mb.cos(x=x)
        )

    convert(build, (1,)).save(tmp_path / "model.mlpackage")
    (file,) = tmp_path.rglob("model.mlmodel")
    file.write_bytes(file.read_bytes().replace(b"cos", b"cot"))
    assert "(cot): this kind of operation is not supported" in pippin.fails("inspect", tmp_path / "model.mlpackage")


def test_loop_variables_may_swap_and_grow():
    def build(x):
        def body(a, b, seen):
            return b, a, mb.concat(values=[seen, mb.mul(x=a, y=x)], axis=0)

        def short(a, b, seen):
            return mb.less(x=mb.reduce_sum(x=mb.shape(x=seen)), y=6)

        return mb.while_loop(_cond=short, _body=body, loop_vars=(x, mb.add(x=x, y=1.0), mb.sub(x=x, y=x)))

    model = convert(build, (1,))
    assert [got.tolist() for got in results(model, x=np.array([2.0]))] == [[3], [2], [0, 4, 6, 4, 6, 4]]


def test_a_loop_that_never_ends_is_an_error():
    model = convert(
        lambda x: mb.while_loop(_cond=lambda a: mb.equal(x=a, y=a), _body=lambda a: a, loop_vars=(x,)), (1,)
    )
    with pytest.raises(Exception, match="past the limit of 4194304 turns"):
        results(model, x=np.ones(1))


def test_blocks_nest_up_to_a_limit(pippin, tmp_path):
    def nested(depth):
        def build(x):
            positive = mb.greater(x=mb.squeeze(x=x), y=0.0)

            def level(left):
                if not left:
                    return mb.add(x=x, y=1.0)
                return mb.cond(pred=positive, _true_fn=lambda: level(left - 1), _false_fn=lambda: mb.abs(x=x))

            return level(depth)

        return convert(build, (1,))

    model = nested(16)
    assert [results(model, x=np.array([x]))[0].item() for x in (2.0, -5.0)] == [3, 5]
    with pytest.warns(RuntimeWarning, match="nested more than 16 deep"):
        nested(17)


def test_a_list_takes_the_shape_of_its_first_element():
    def build(x):
        items = mb.list_write(ls=mb.make_list(init_length=1, elem_shape=("open",)), index=2, value=x)
        return mb.list_gather(ls=items, indices=[2, 0]), mb.list_length(ls=items)

    gathered, length = results(convert(build, (2,)), x=np.array([1.0, 2.0]))
    assert (gathered.tolist(), length.item()) == ([[1, 2], [0, 0]], 3)


def test_sampling_matches_torch():
    grid = RANDOM.uniform(-2.5, 2.5, (2, 7, 3, 2)).astype(np.float32)
    theta = RANDOM.normal(size=(2, 2, 3)).astype(np.float32)
    common = {"padding_value": 0.0, "coordinates_mode": "normalized_minus_one_to_one"}

    def resample(mode, padding, aligned):
        ours = {"zeros": "constant", "reflection": "reflection" if aligned else "symmetric"}.get(padding, padding)
        return (
            lambda x: mb.resample(
                x=x, coordinates=grid, sampling_mode=mode, padding_mode=ours, align_corners=aligned, **common
            ),
            lambda x: F.grid_sample(x, torch.from_numpy(grid), mode, padding, aligned),
        )

    affine = (
        lambda x: mb.affine(
            x=x,
            transform_matrix=theta.reshape(2, 6),
            output_height=3,
            output_width=8,
            sampling_mode="bilinear",
            padding_mode="constant",
            align_corners=True,
            **common,
        ),
        lambda x: F.grid_sample(x, F.affine_grid(torch.from_numpy(theta), (2, 4, 3, 8), True), align_corners=True),
    )
    paddings = ("zeros", "border", "reflection")
    modes = [
        (mode, padding, aligned)
        for mode in ("bilinear", "nearest")
        for padding in paddings
        for aligned in (True, False)
    ]
    assert_matches_torch([affine, *(resample(*mode) for mode in modes)])


def test_resizing_matches_torch():
    def bilinear(mode, aligned):
        return (
            lambda x: mb.resize_bilinear(x=x, target_size_height=3, target_size_width=300, sampling_mode=mode),
            lambda x: F.interpolate(x.double(), (3, 300), mode="bilinear", align_corners=aligned).float(),
        )

    volume = (
        lambda x: mb.resize(x=x, shape=[7, 0, 4], resized_dims=np.uint32(3), sampling_mode="UNALIGN_CORNERS"),
        lambda x: F.interpolate(x[None], (7, 5, 4), mode="trilinear")[0],
    )
    nearest = (
        lambda x: mb.resize_nearest_neighbor(x=x, target_size_height=7, target_size_width=4),
        lambda x: F.interpolate(x, (7, 4), mode="nearest-exact"),
    )
    upsampled = (
        lambda x: mb.upsample_nearest_neighbor(x=x, scale_factor_height=3.0, scale_factor_width=1.5),
        lambda x: F.interpolate(x, scale_factor=(3, 1.5)),
    )
    assert_matches_torch(
        [bilinear("ALIGN_CORNERS", True), bilinear("UNALIGN_CORNERS", False), volume, nearest, upsampled]
    )


def test_windows_match_torch():
    window = {"kernel_sizes": [3, 3], "strides": [2, 2], "pad_type": "custom", "pad": [1] * 4, "ceil_mode": True}
    codes = RANDOM.integers(0, 256, (3, 4, 2, 2), dtype=np.uint8)
    scale, shift = RANDOM.uniform(0, 0.01, (2, 3)).astype(np.float32)
    weight = torch.from_numpy(codes * scale[:, None, None, None] - shift[:, None, None, None])
    assert_matches_torch(
        [
            (lambda x: mb.max_pool(x=x, **window), lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)),
            (lambda x: mb.avg_pool(x=x, **window), lambda x: F.avg_pool2d(x, 3, 2, 1, True)),
            (
                lambda x: mb.avg_pool(x=x, exclude_padding_from_average=True, **window),
                lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
            ),
            (lambda x: mb.local_response_norm(x=x, size=2, alpha=0.5), lambda x: F.local_response_norm(x, 2, 0.5)),
            (
                lambda x: mb.conv_quantized(
                    x=x, weight=codes, quantization_type="linear", quant_scale=scale, quant_bias=-shift
                ),
                lambda x: F.conv2d(x, weight),
            ),
        ]
    )


@pytest.mark.parametrize("per_class, kept", [(False, [1, 2]), (True, [1, 0, 2])])
@pytest.mark.parametrize("target", [ct.target.iOS15, ct.target.iOS17], ids=["boxes first", "boxes last"])
def test_overlapping_boxes_are_suppressed(target, per_class, kept):
    """Boxes 0 and 3 share 0.6 of their union with box 1, and only 3 has its class. Box 4 scores too low for iOS 15."""
    boxes = np.array([[[0, 0, 4, 2], [1, 0, 4, 2], [1, 1.5, 4, 2], [2, 0, 4, 2], [9, 9, 1, 1]]], np.float32)
    scores = np.array([[[0.8, 0], [0, 0.9], [0, 0.5], [0.1, 0.7], [0.2, 0]]], np.float32)
    old = target == ct.target.iOS15
    kept = kept if old else [*kept, 4]
    settings = {"iou_threshold": 0.5, "max_boxes": 5, "per_class_suppression": per_class}
    settings |= {"score_threshold": 0.3} if old else {}

    def laid_out(array):
        return array if old else array.transpose(0, 2, 1)

    def build(boxes, scores):
        return mb.non_maximum_suppression(boxes=boxes, scores=scores, **settings)

    model = convert(build, laid_out(boxes).shape, laid_out(scores).shape, target=target)
    got = results(model, boxes=laid_out(boxes), scores=laid_out(scores))
    for part, given in zip(got, (boxes, scores), strict=False):
        np.testing.assert_array_equal(part, laid_out(np.pad(given[:, kept], ((0, 0), (0, 5 - len(kept)), (0, 0)))))
    assert got[2].tolist() == [kept + [-1] * (5 - len(kept))]
    assert [count.item() for count in got[3:]] == [len(kept)] * old


def test_fp16_weights_give_what_torch_gives_on_the_rounded_ones():
    """Where coremltools' suite compares with the unrounded network, PyTorch itself is outside its tolerance of 1e-4."""
    torch.manual_seed(5)
    network = torch.nn.RNN(64, 16, bias=False).double().requires_grad_(False)
    x = torch.randn(8, 4, 64, dtype=torch.float64)
    unrounded = network(x)[0].numpy()
    rounded = network.half().double()(x.half().double())[0].numpy()
    assert not np.allclose(rounded, unrounded, rtol=1e-5, atol=1e-4)

    weights = {name: getattr(network, f"{name}_l0").half().numpy() for name in ("weight_ih", "weight_hh")}

    def build(x):
        return mb.rnn(x=x, initial_h=np.zeros((4, 16), np.float16), output_sequence=True, **weights)

    got = results(convert(build, x.shape, dtype=types.fp16), x=x.numpy())[0]
    np.testing.assert_allclose(got, rounded, rtol=0, atol=2e-6)


def test_only_a_seed_repeats_random_numbers():
    model = convert(lambda x: [mb.add(x=x, y=mb.random_uniform(shape=[64], seed=seed)) for seed in (5, -1, -1)], (1,))
    first, second = (results(model, x=np.zeros(1)) for _ in range(2))
    assert np.array_equal(first[0], second[0])
    assert len({numbers.tobytes() for numbers in first + second}) == 5
