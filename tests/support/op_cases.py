"""Programs of many single ops, written by coremltools, with the results that others compute for them.

A case expects what coremltools' value inference or decompression gives. Where that is missing or wrong, the case
brings a result from NumPy or PyTorch.
"""

import itertools
import json
import warnings

import coremltools as ct
import numpy as np
import torch
import torch.nn.functional as F
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, Program, types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from safetensors.numpy import save_file

INT_MIN, INT_MAX = -(2**31), 2**31 - 1


class Input:
    """An operand that arrives with the call, so that nothing can fold the op away."""

    def __init__(self, value):
        value = np.asarray(value)
        self.value = value.astype({"f": np.float32, "i": np.int32, "b": bool}[value.dtype.kind])


class Cases:
    def __init__(self, opset):
        self.opset = opset
        self.random = np.random.default_rng(7)
        self.cases = []

    def floats(self, *shape, low=-3, high=3):
        return Input(self.random.uniform(low, high, shape))

    def ints(self, *shape, low=-9, high=10):
        return Input(self.random.integers(low, high, shape))

    def bools(self, *shape):
        return Input(self.random.random(shape) < 0.5)

    def levels(self, dtype, *shape):
        """Constant integers over the whole range of a MIL type."""
        builtin = types.string_to_builtin(dtype)
        limits = types.type_mapping.builtin_to_range(builtin)
        return self.random.integers(limits.low, limits.high + 1, shape).astype(types.nptype_from_builtin(builtin))

    def __call__(self, op, want=None, exact=False, **args):
        """`op` is a name, or a function of `args` that builds several ops."""
        self.cases.append((op, want, exact, args))

    def write(self, folder):
        inputs = {
            id(item): item
            for *_, args in self.cases
            for value in args.values()
            for item in (value if isinstance(value, tuple) else [value])
            if isinstance(item, Input)
        }
        # Features are neither bools nor scalars.
        fed = {
            f"in{key}": np.atleast_1d(item.value.astype(np.int32) if item.value.dtype == bool else item.value)
            for key, item in enumerate(inputs.values())
        }
        specs = {name: mb.placeholder(x.shape, types.numpy_type_to_builtin_type(x.dtype)) for name, x in fed.items()}
        wanted, labels = {}, {}
        with Function(specs, opset_version=self.opset) as function:
            variables = {}
            for (key, item), var in zip(inputs.items(), function.inputs.values(), strict=True):
                var = mb.cast(x=var, dtype="bool") if item.value.dtype == bool else var
                variables[key] = var if item.value.ndim else mb.squeeze(x=var)
            outputs = []
            for op, want, exact, args in self.cases:
                results = build(op, args, lambda item: variables[id(item)])
                if want is None:
                    want = [value_of(var) for var in build(op, args, lambda item: item.value)]
                for var, value in zip(results, want if isinstance(want, list | tuple) else [want], strict=True):
                    name, dtype = f"out{len(outputs)}", "fp32" if types.is_float(var.dtype) else "int32"
                    wanted[name] = np.array(value, ndmin=1).astype(np.float32 if dtype == "fp32" else np.int32, "C")
                    labels[name] = {"label": describe(op, args), "exact": exact}
                    outputs.append(
                        mb.cast(x=var if var.rank else mb.expand_dims(x=var, axes=[0]), dtype=dtype, name=name)
                    )
            function.set_outputs(outputs)
        program = Program()
        program.add_function("main", function)
        model = ct.convert(
            program,
            minimum_deployment_target=self.opset,
            compute_precision=ct.precision.FLOAT32,
            pass_pipeline=ct.PassPipeline.EMPTY,
            skip_model_load=True,
        )
        model.save(str(folder / "model.mlpackage"))
        saved = model.get_spec().mlProgram.functions["main"]
        ops = {op.type for op in saved.block_specializations[saved.opset].operations}
        save_file(fed, folder / "inputs.safetensors")
        save_file(wanted, folder / "wanted.safetensors")
        notes = {"outputs": labels, "ops": sorted(ops), "mil_ops": sorted(SSAOpRegistry.core_ops)}
        (folder / "notes.json").write_text(json.dumps(notes))


def build(op, args, resolve):
    def operand(value):
        if isinstance(value, tuple):
            return tuple(map(operand, value))
        return resolve(value) if isinstance(value, Input) else value

    made = (op if callable(op) else getattr(mb, op))(**{name: operand(value) for name, value in args.items()})
    return list(made) if isinstance(made, list | tuple) else [made]


def value_of(var):
    value = var.op.materialized_val_inference() if var.op.op_type.startswith("constexpr_") else var.val
    assert value is not None, f"coremltools has no value for {var.op.op_type}"
    return value


def describe(op, args):
    def brief(value):
        if isinstance(value, tuple):
            return ", ".join(map(brief, value))
        array = value.value if isinstance(value, Input) else value
        return f"{array.dtype}{list(array.shape)}" if isinstance(array, np.ndarray) else repr(array)

    return f"{getattr(op, '__name__', op)}({', '.join(f'{name}={brief(value)}' for name, value in args.items())})"


def tensor(operand):
    return torch.from_numpy(np.array(operand.value if isinstance(operand, Input) else operand))


def elementwise(case):
    x, unit, positive = case.floats(3, 37), case.floats(3, 37, low=-0.99, high=0.99), case.floats(3, 37, low=0.1)
    whole = case.ints(3, 11)
    for op in ["abs", "atan", "ceil", "cos", "cosh", "erf", "exp", "exp2", "floor", "round", "sign", "sin", "sinh"]:
        case(op, x=x)
    for op in ["square", "tanh", "relu", "relu6", "sigmoid", "softplus", "softsign", "identity"]:
        case(op, x=x)
    for op in ["acos", "asin", "atanh", "tan"]:
        case(op, x=unit)
    for op in ["inverse", "log", "rsqrt"]:
        case(op, x=positive)
        case(op, x=positive, epsilon=0.5)
    for op in ["abs", "sign", "square"]:
        case(op, x=whole)
    for op in ["threshold", "elu", "leaky_relu", "thresholded_relu"]:
        case(op, x=case.floats(2, 9), alpha=0.7)
    for op in ["clip", "clamped_relu", "linear_activation", "scaled_tanh", "sigmoid_hard"]:
        case(op, x=x, alpha=0.3, beta=1.2)
    for mode in ["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"]:
        case("gelu", x=x, mode=mode)
    case("sqrt", x=positive)
    case("silu", F.silu(tensor(x)), x=x)
    case("round", x=Input([-2.5, -0.5, 0.5, 1.5, 2.5]))
    case("softplus", x=Input([-100.0, 12, 100]))
    case("threshold", x=whole, alpha=2)
    case("logical_not", x=case.bools(5))
    images, per_channel = case.floats(2, 3, 4, 5), np.float32([0.5, -1, 2])
    case("prelu", x=images, alpha=per_channel)
    case("softplus_parametric", x=images, alpha=per_channel, beta=per_channel[::-1].copy())

    wide = case.ints(40, low=-100_000, high=100_000)
    for dtype in ["int8", "uint8", "int16", "uint16", "bool"]:
        case("cast", wide.value.astype(dtype), x=wide, dtype=dtype)
    case("cast", x.value.astype(np.int32), x=x, dtype="int32")
    case("cast", np.array([0, 1, 1]), x=Input([0, 0.25, -3]), dtype="bool")
    case("cast", x=wide, dtype="fp32")

    arithmetic = ["add", "sub", "mul", "floor_div", "mod", "maximum", "minimum"]
    comparisons = ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]
    y, divisors = case.floats(37), Input(case.random.choice([-4, -1, 2, 3], (3, 1)))
    halves = Input(np.round(x.value * 2) / 2), Input(np.round(y.value * 2) / 2)
    for op in arithmetic + comparisons:
        case(op, x=whole, y=divisors)
        case(op, **dict(zip("xy", halves if op in comparisons else (x, y), strict=True)))
    case("real_div", x=x, y=y)
    case("real_div", np.trunc(whole.value / divisors.value), x=whole, y=divisors)
    case("pow", x=positive, y=y)
    case("pow", x=x, y=2.0)
    case("pow", x=whole, y=case.ints(11, low=0, high=15))
    case("floor_div", x=Input([1.0, -1.0]), y=0.1)
    edges, edge_divisors = Input([INT_MIN, INT_MAX, 5, -5]), Input([-1, -1, 0, 0])
    for op in ["add", "sub", "mul", "floor_div", "mod"]:
        case(op, x=edges, y=edge_divisors)
    for op in ["maximum", "minimum"]:
        case(op, x=Input([np.nan, 1]), y=Input([1, np.nan]))
    for op in ["logical_and", "logical_or", "logical_xor"]:
        case(op, x=case.bools(4, 1), y=case.bools(9))
    shapes = [((), (300,)), ((300,), ()), ((2, 1, 3, 1), (4, 1, 5)), ((2, 3, 4), (2, 3, 1)), ((5, 1, 6001), (3, 6001))]
    for (a, b), op in itertools.product(shapes, ["mul", "sub"]):
        case(op, exact=True, x=case.floats(*a), y=case.floats(*b))
    case("exp", x=case.floats(3, 11_003))
    case("select", cond=case.bools(3, 1), a=x, b=y)
    case("select", cond=case.bools(11), a=0, b=whole)


def layout(case):
    x, whole = case.floats(2, 3, 4, 5), case.ints(3, 1, 4, 1)
    for perm in [[0, 2, 1, 3], [3, 2, 1, 0], [0, 1, 2, 3], [-1, 0, 1, 2], [1, 0, 3, 2]]:
        case("transpose", x=x, perm=perm)
    case("transpose", x=case.floats(3, 190, 170), perm=[2, 0, 1])
    for shape, want in [([6, -1], (6, 20)), ([0, 0, -1, 1], (2, 3, 20, 1)), ([-1, 0], (24, 5))]:
        case("reshape", x.value.reshape(want), x=x, shape=shape)
    case("reshape", x.value[None], x=x, shape=[0, 0, 0, 0, 0])
    references = {"ref_tensors": (case.floats(7, 6, 2), case.ints(1, 5, 2)), "begins": (1, 1), "ends": (3, 0)}
    case("reshape_like", x.value.reshape(6, 2, 5, 2), x=x, **references, end_masks=(False, True))
    case("expand_dims", x=case.floats(2, 3), axes=[-1, 1])
    case("squeeze", x=whole)
    case("squeeze", x=whole, axes=[-1])
    case("flatten2d", x=x)
    case("flatten2d", x=x, axis=-1)
    for axis in [0, 2, -1]:
        case("concat", values=(x, Input(np.take(x.value, [1, 0, 1], axis)), x), axis=axis)
        pair = x, case.floats(2, 3, 4, 5)
        woven = np.repeat(x.value, 2, axis)
        np.moveaxis(woven, axis, 0)[1::2] = np.moveaxis(pair[1].value, axis, 0)
        case("concat", woven, values=pair, axis=axis, interleave=True)
        case("stack", values=pair, axis=axis)
    case("concat", values=(case.ints(), 4, case.ints()), axis=0)
    case("split", x=x, num_splits=2, axis=2)
    case("split", x=x, split_sizes=[1, 3, 1], axis=-1)
    for reps in [[1, 1, 1, 1], [2, 1, 3, 1], [1, 5, 1, 2]]:
        case("tile", x=x, reps=reps)
    case("tile", x=whole, reps=[1, 3, 1, 7])
    for mode, pad in itertools.product(["constant", "reflect", "replicate"], [[2, 3], [1, 0, 0, 2, 3, 1, 0, 0]]):
        case("pad", x=x, pad=pad, mode=mode, constant_val=1.5)
    case("reverse", x=x)
    case("reverse", x=x, axes=[1, -2])
    case("slice_by_size", x=x, begin=Input([1, 0, -3, 2]), size=[1, -1, 2, -1])

    for _ in range(24):
        args = {"begin": [], "end": [], "stride": [], "begin_mask": [], "end_mask": [], "squeeze_mask": []}
        index = []
        for size in x.value.shape:
            while True:
                begin, end = map(int, case.random.integers(-size - 2, size + 3, 2))
                step = int(case.random.choice([1, 1, 1, 2, -1, -3]))
                open_begin, open_end, squeeze = map(bool, case.random.random(3) < [0.4, 0.4, 0.1])
                part = slice(None if open_begin else begin, None if open_end else end, step)
                if (not open_begin and 0 <= begin < size and step == 1) if squeeze else range(size)[part]:
                    break
            index.append(begin if squeeze else part)
            for values, value in zip(args.values(), [begin, end, step, open_begin, open_end, squeeze], strict=True):
                values.append(value)
        # As inputs, since coremltools would rewrite constant bounds, wrongly for one before the start.
        args |= {"begin": Input(args["begin"]), "end": Input(args["end"])}
        case("slice_by_index", x.value[tuple(index)], x=x, **args)
    for index, args in [
        (np.s_[:, 1:3, 1:2], {"begin": [0, 1, 1, 0], "end": [2, 3, 2, 5]}),
        (np.s_[1, :, 2:4], {"begin": [1, 0, 2, 0], "end": [2, 3, 4, 5], "squeeze_mask": [True, False, False, False]}),
        (np.s_[:, :, -3:, 4:0:-2], {"begin": [0, 0, -3, 4], "end": [2, 3, 4, 0], "stride": [1, 1, 1, -2]}),
    ]:
        want, update = x.value.copy(), case.floats(*x.value[index].shape)
        want[index] = update.value
        case("slice_update", want, x=x, update=update, **args)

    case("shape", x=x)
    case("fill", shape=Input([2, 3]), value=2.5)
    case("fill", shape=[2], value=True)
    case("fill_like", ref_tensor=x, value=7)
    for start, end, step in [(2, 11, 3), (5, -5, -2), (0.5, 3.0, 0.75)]:
        case("range_1d", start=Input(start), end=end, step=step)
    hot = case.ints(2, 3, low=0, high=4)
    case("one_hot", np.eye(4)[hot.value], indices=hot, one_hot_vector_size=4)
    want = np.moveaxis(np.where(np.eye(4)[hot.value], 2.5, -1), -1, 1)
    case("one_hot", want, indices=hot, one_hot_vector_size=4, axis=1, on_value=2.5, off_value=-1.0)
    for lower, upper in [(0, -1), (-1, 0), (0, 0), (1, 2)]:
        case("band_part", x=x, lower=lower, upper=upper)
    case("band_part", x=case.ints(6, 2), lower=1, upper=0)
    case("non_zero", x=case.ints(3, 4, 2, low=-1, high=2))

    def through_nothing(x, count):
        nothing = mb.slice_by_size(x=x, begin=[0, 0, 0, 0], size=count)
        moved = mb.transpose(x=mb.softmax(x=mb.exp(x=mb.add(x=nothing, y=1.0))), perm=[1, 0, 2, 3])
        return mb.concat(values=(x, nothing), axis=1), mb.reduce_sum(x=moved, axes=[0])

    case(through_nothing, [x.value, np.zeros((2, 4, 5))], x=x, count=Input([2, 0, 4, 5]))


def indexing(case):
    wraps = case.opset < ct.target.iOS17
    x = case.floats(3, 4, 5)

    def indices(size, *shape):
        return case.ints(*shape, low=-size if wraps else 0, high=size)

    for axis in [0, 1, -1]:
        size = x.value.shape[axis]
        for picks in [indices(size), indices(size, 2, 3)]:
            case("gather", np.take(x.value, picks.value, axis), x=x, indices=picks, axis=axis)
        shape = [7 if i == axis % 3 else n for i, n in enumerate(x.value.shape)]
        case("gather_along_axis", x=x, indices=indices(size, *shape), axis=axis)
    picks = indices(3, 3, 2, 2)
    case("gather_nd", x.value[picks.value[..., 0], picks.value[..., 1]], x=x, indices=picks)
    batches = list(zip(x.value, picks.value, strict=True))
    want = np.stack([part[at[..., 0], at[..., 1]] for part, at in batches])
    case("gather_nd", want, x=x, indices=picks, batch_dims=1)
    case("gather", np.stack([np.take(part, at, 1) for part, at in batches]), x=x, indices=picks, axis=2, batch_dims=1)

    def scattered(data, where, updates, mode):
        functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
        functions |= {"max": np.maximum, "min": np.minimum}
        result = data.value.copy()
        if mode == "update":
            result[where] = updates.value
        else:
            functions[mode or "add"].at(result, where, updates.value)
        return result

    rows, columns = np.arange(3)[:, None, None], np.arange(5)
    for mode in [None, "update", "add", "sub", "mul", "div", "max", "min"]:
        data, make = (case.ints(3, 4, 5), case.ints) if mode in ("add", "max") else (x, case.floats)
        picks, updates = indices(4, 6), make(3, 6, 5)
        want = scattered(data, (slice(None), picks.value), updates, mode)
        case("scatter", want, data=data, indices=picks, updates=updates, axis=1, mode=mode)
        picks = indices(4, 3, 6, 5)
        want = scattered(data, (rows, picks.value, columns), updates, mode)
        case("scatter_along_axis", want, data=data, indices=picks, updates=updates, axis=-2, mode=mode)
        picks = indices(3, 3, 6, 2)
        want = scattered(data, (picks.value[..., 0], picks.value[..., 1]), updates, mode)
        case("scatter_nd", want, data=data, indices=picks, updates=updates, mode=mode)


def lanes(case):
    x, positive = case.floats(2, 3, 4, 5), case.floats(2, 3, 4, 5, low=0.5, high=1.5)
    whole, large = case.ints(3, 9, 4), case.floats(70, 3, 130)
    for name in ["sum", "prod", "l1_norm", "sum_square", "mean", "l2_norm", "log_sum", "log_sum_exp", "max", "min"]:
        op = f"reduce_{name}"
        case(op, x=positive)
        case(op, x=positive if name == "log_sum" else x, axes=[0, -2], keep_dims=True)
        if "log" not in name:
            case(op, x=whole, axes=[-1])
    case("reduce_log_sum_exp", x=Input([[1000.0, 1001], [-1000, -1001]]), axes=[1])
    case("reduce_mean", x=large, axes=[0])
    for op, axis in itertools.product(["reduce_argmax", "reduce_argmin"], [1, -1]):
        case(op, x=x, axis=axis, keep_dims=axis == 1)
        case(op, x=whole, axis=axis, output_dtype="uint16")
    for op in ["reduce_argmax", "reduce_argmin", "reduce_max", "reduce_min"]:
        case(op, x=Input([[1, np.nan, 3, np.nan], [2, 2, 0, 0]]), **({"axis": 1} if "arg" in op else {"axes": [1]}))
    for data, exclusive, reverse in itertools.product([x, whole], [False, True], [False, True]):
        ordered = np.flip(data.value, 1) if reverse else data.value
        sums = np.cumsum(ordered, 1) - exclusive * ordered
        case("cumsum", np.flip(sums, 1) if reverse else sums, x=data, axis=1, exclusive=exclusive, reverse=reverse)
    for axis in [0, 2, -1]:
        case("softmax", x=x, axis=axis)
        case("softmax", x=large, axis=axis)
    case("softmax", x=Input([[1000.0, 1001, -np.inf]]))
    case("layer_norm", x=x, axes=[0, 1, 2, 3])
    for axes, shape in [([-1], (5,)), ([1], (3,)), ([0, 2], (2, 4))]:
        case("layer_norm", x=x, axes=axes, gamma=case.floats(*shape).value, beta=case.floats(*shape).value, epsilon=0.1)
    case("l2_norm", x=x)
    case("l2_norm", x=large, epsilon=9000.0)
    special = Input([[0.0, np.nan, -np.inf, -0.0, np.inf, -1, 1]] * 2)
    for data, ascending, axis in itertools.product([x, whole, special, large], [False, True], [0, -1]):
        order = np.argsort(data.value if ascending else -data.value, axis, kind="stable")
        first = np.take(order, [0, 1], axis)
        case("argsort", order, x=data, axis=axis, ascending=ascending)
        case("topk", [np.take_along_axis(data.value, first, axis), first], x=data, k=2, axis=axis, ascending=ascending)
    case("topk", x=x, return_indices=False)


def products(case):
    shapes = [((3, 7), (7, 5)), ((2, 1, 3, 7), (4, 7, 5)), ((2, 3, 7), (7, 5)), ((7,), (7, 5))]
    for a, b in [*shapes, ((6, 70, 33), (6, 33, 90))]:
        case("matmul", x=case.floats(*a, low=-1, high=1), y=case.floats(*b, low=-1, high=1))
    for make, flip_x, flip_y in itertools.product([case.floats, case.ints], [False, True], [False, True]):
        x, y = make(*((2, 7, 3) if flip_x else (2, 3, 7))), make(*((5, 7) if flip_y else (7, 5)))
        case("matmul", x=x, y=y, transpose_x=flip_x, transpose_y=flip_y)
    case("einsum", values=(case.floats(2, 3, 1, 5), case.floats(1, 5, 4, 6)), equation="nchw,nwhu->nchu")
    case("einsum", values=(case.floats(3, 4, 5), case.floats(5, 4, 6)), equation="abc,cbd->abd")

    query, key, value = case.floats(2, 3, 40, 8), case.floats(2, 3, 45, 8), case.floats(2, 3, 45, 6)
    for mask in [None, case.floats(40, 45), case.floats(2, 1, 1, 45), case.bools(3, 40, 45)]:
        want = F.scaled_dot_product_attention(tensor(query), tensor(key), tensor(value), mask and tensor(mask))
        case("scaled_dot_product_attention", want, query=query, key=key, value=value, attn_mask=mask)

    for shape, kernel, groups, strides, dilations, pad_type, pad in [
        ((2, 6, 11), (4, 3), 2, [2], [2], "custom", [3, 1]),
        ((1, 6, 9), (6, 4), 6, [1], [1], "custom", [3, 0]),
        ((1, 8, 1, 5), (7, 1, 1), 1, [1, 1], [1, 1], "valid", [0, 0, 0, 0]),
        ((2, 3, 8, 7), (5, 3, 2), 1, [2, 1], [1, 1], "same", [0, 1, 0, 1]),
        ((2, 3, 8, 7), (5, 3, 2), 1, [2, 1], [1, 1], "same_lower", [1, 0, 1, 0]),
        ((1, 4, 5, 6, 7), (6, 2, 3, 2), 2, [1, 2, 3], [2, 1, 1], "custom", [1, 0, 2, 2, 0, 1]),
        ((1, 16, 61, 59), (3, 3, 3), 1, [1, 1], [1, 1], "same", [1, 1, 1, 1]),
    ]:
        x, bias = case.floats(*shape), case.floats(kernel[0]).value if groups > 1 else None
        weight = case.floats(kernel[0], shape[1] // groups, *kernel[1:], low=-0.2, high=0.2).value
        padded = F.pad(tensor(x).double(), [n for pair in reversed(np.reshape(pad, (-1, 2)).tolist()) for n in pair])
        convolve = [F.conv1d, F.conv2d, F.conv3d][len(strides) - 1]
        offsets = None if bias is None else tensor(bias).double()
        want = convolve(padded, tensor(weight).double(), offsets, strides, 0, dilations, groups)
        args = {"strides": strides, "dilations": dilations, "groups": groups, "pad_type": pad_type}
        case("conv", want, x=x, weight=weight, bias=bias, pad=pad if pad_type == "custom" else None, **args)


def weight_cases(case, make, oracle=None):
    """A weight as it is expanded whole and, if it is a matrix, as `gather` and `matmul` read it compressed."""
    with Function({}, opset_version=case.opset):
        dense = value_of((oracle or make)())

    def expanded(one):
        return mb.mul(x=make(), y=mb.cast(x=one, dtype="fp16" if dense.dtype == np.float16 else "fp32"))

    def looked_up(rows):
        return mb.gather(x=make(), indices=rows)

    def multiplied(x):
        return mb.matmul(x=mb.cast(x=x, dtype="fp16" if dense.dtype == np.float16 else "fp32"), y=make())

    def looked_up_transposed(rows):
        return mb.gather(x=mb.transpose(x=make(), perm=[1, 0]), indices=rows)

    rows = Input([3, 0, 2, 3])
    case(expanded, dense, exact=True, one=Input([1.0]))
    case(looked_up, dense[rows.value], exact=True, rows=rows)
    if dense.ndim == 2:
        case(multiplied, dense, exact=True, x=Input(np.eye(len(dense))))
        case(looked_up_transposed, dense.T[rows.value], exact=True, rows=rows)


def old_weights(case):
    def weight(op, **args):
        weight_cases(case, lambda: getattr(mb, op)(**args))

    def halves(*shape):
        return case.floats(*shape).value.astype(np.float16)

    for dtype, axis, scales, zeros in [("int8", 0, (6,), ()), ("uint8", 1, (10,), (10,)), ("int8", -1, (), (10,))]:
        args = {"scale": halves(*scales)[()], "zero_point": case.levels(dtype, *zeros)[()], "axis": axis}
        weight("constexpr_affine_dequantize", quantized_data=case.levels(dtype, 6, 10), **args)
    for bits in [1, 2, 4, 6, 8]:
        indices = case.levels("uint8", -(-35 * bits // 8))
        weight("constexpr_lut_to_dense", indices=indices, lut=halves(2**bits), shape=np.uint32([5, 7]))
    mask = case.bools(35).value
    args = {"nonzero_data": halves(mask.sum()), "mask": np.packbits(mask, bitorder="little")}
    weight("constexpr_sparse_to_dense", **args, shape=np.uint32([5, 7]))
    weight("constexpr_cast", source_val=halves(5, 7), output_dtype="fp32")


def weights(case):
    def weight(op, **args):
        weight_cases(case, lambda: getattr(mb, op)(**args))

    def halves(*shape):
        return case.floats(*shape).value.astype(np.float16)

    scaled, palettized = mb.constexpr_blockwise_shift_scale, mb.constexpr_lut_to_dense
    for dtype, shape, blocks, shifted in [
        ("int4", (40, 128), (40, 4), False),
        ("uint4", (6, 9), (2, 3), True),
        ("int8", (6, 10, 1, 1), (6, 1, 1, 1), True),
        ("uint8", (4, 6, 2), (2, 3, 2), True),
    ]:
        args = {"scale": halves(*blocks), "offset": case.levels(dtype, *blocks) if shifted else None}
        weight("constexpr_blockwise_shift_scale", data=case.levels(dtype, *shape), **args)
    args = {"scale": case.floats(1, 2).value, "offset": case.floats(1, 2).value}
    weight("constexpr_blockwise_shift_scale", data=case.levels("uint4", 5, 8), **args)
    # With fractional offsets the difference is rounded to fp16 too.
    args = {"scale": halves(5, 2), "offset": halves(5, 2)}
    weight("constexpr_blockwise_shift_scale", data=case.levels("uint4", 5, 8), **args)
    for bits in [1, 2, 3, 4, 6, 8]:
        weight("constexpr_lut_to_dense", indices=case.levels(f"uint{bits}", 6, 9), lut=halves(2, 3, 2**bits, 1))
    weight("constexpr_lut_to_dense", indices=case.levels("uint4", 8, 5, 1, 1), lut=halves(2, 1, 1, 1, 16, 1))
    indices = case.levels("uint2", 4, 6)
    for axis in [0, 1]:
        weight("constexpr_lut_to_dense", indices=indices, lut=halves(2, 1, 4, 3), vector_axis=axis)
    weight("constexpr_cast", source_val=halves(5, 7), output_dtype="fp32")

    table, small_table = halves(2, 1, 4, 1), case.levels("int8", 2, 1, 4, 1)
    scales, table_scales = halves(4, 1), halves(2, 1, 1, 1)
    weight_cases(case, lambda: scaled(data=palettized(indices=indices, lut=table), scale=scales))
    weight_cases(case, lambda: scaled(data=palettized(indices=indices, lut=small_table), scale=scales))
    weight_cases(
        case,
        lambda: palettized(indices=indices, lut=scaled(data=small_table, scale=table_scales)),
        lambda: palettized(indices=indices, lut=value_of(scaled(data=small_table, scale=table_scales))),
    )

    def sparse(op, **args):
        def make():
            kept, values = getattr(mb, op)(**args)
            return mb.constexpr_sparse_to_dense(nonzero_data=values, mask=kept)

        weight_cases(case, make)

    mask = case.levels("uint1", 4, 6)
    count = np.count_nonzero(mask)
    weight("constexpr_sparse_to_dense", nonzero_data=halves(count), mask=mask)
    args = {"nonzero_data": case.levels("int4", count), "scale": halves(4, 2), "offset": case.levels("int4", 4, 2)}
    sparse("constexpr_sparse_blockwise_shift_scale", data_mask=mask, **args)
    for width, axis in [(1, None), (2, 0), (3, 1)]:
        args = {"indices_nonzero_data": case.levels("uint2", count), "lut": halves(2, 2, 4, width), "vector_axis": axis}
        sparse("constexpr_lut_to_sparse", indices_mask=mask, **args)


PROGRAMS = {
    "elementwise": (elementwise, ct.target.iOS17),
    "layout": (layout, ct.target.iOS18),
    "indexing_ios16": (indexing, ct.target.iOS16),
    "indexing": (indexing, ct.target.iOS17),
    "lanes": (lanes, ct.target.iOS17),
    "products": (products, ct.target.iOS18),
    "weights_ios16": (old_weights, ct.target.iOS16),
    "weights": (weights, ct.target.iOS18),
}


def write(name, folder):
    add_cases, opset = PROGRAMS[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Some cases overflow, or divide by zero, on purpose.
        cases = Cases(opset)
        add_cases(cases)
        cases.write(folder)
