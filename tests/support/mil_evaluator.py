"""Runs a package in NumPy, op by op, on the program that coremltools rebuilds from it. It shares no code with pippin.

    program = load_program(path)
    logits = Evaluator(program, fp16=True).predict({"inputIds": ids, "causalMask": mask})["logits"]

An evaluator keeps its states between calls. With `fp16`, every result is rounded to its declared type. Otherwise
results declared fp16 stay in fp32, states included, and only constants are as coarse as they are stored.
"""

import math

import numpy as np


def load_model(path):
    import coremltools as ct

    return ct.models.MLModel(str(path), skip_model_load=True)


def load_program(path):
    """Rebuilds every op and infers its types again, then applies coremltools' own checks of a program."""
    from coremltools.converters.mil.frontend.milproto.load import load

    model = load_model(path)
    spec = model.get_spec()
    program = load(spec, spec.specificationVersion, model.weights_dir)
    program.validate()
    program._check_early_error_out_for_invalid_program()
    return program


def is_constant(op):
    return op.op_type == "const" or op.op_type.startswith("constexpr_")


def constant_value(op):
    return op.outputs[0].val if op.op_type == "const" else op.materialized_val_inference()


def constants(program, function="main"):
    """Each constant by its name, decompressed by coremltools."""
    return {op.outputs[0].name: constant_value(op) for op in program.functions[function].operations if is_constant(op)}


def slices(begin, end, stride=None, begin_mask=None, end_mask=None, squeeze_mask=None):
    def entry(values, axis, default):
        return default if values is None else values[axis]

    return tuple(
        int(begin[axis])
        if entry(squeeze_mask, axis, False)
        else slice(
            None if entry(begin_mask, axis, False) else begin[axis],
            None if entry(end_mask, axis, False) else end[axis],
            entry(stride, axis, 1),
        )
        for axis in range(len(begin))
    )


def slice_update(x, update, **bounds):
    result, where = x.copy(), slices(**bounds)
    assert result[where].shape == update.shape
    result[where] = update
    return result


def gather(x, indices, axis, batch_dims, validate_indices):
    assert batch_dims == 0 and np.all(indices >= 0)  # From iOS 17 on, negative indices do not wrap.
    return np.take(x, indices, axis)


def concat(values, axis, interleave):
    assert not interleave
    return np.concatenate([np.atleast_1d(value) for value in values], axis)


def cumsum(x, axis, exclusive, reverse):
    assert not reverse
    return np.cumsum(x, axis) - (x if exclusive else 0)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def attention(query, key, value, attn_mask=np.float32(0)):  # noqa: B008
    scores = query @ key.swapaxes(-1, -2) / np.float32(np.sqrt(query.shape[-1]))
    return softmax(scores + attn_mask, -1) @ value


def matmul(x, y, transpose_x, transpose_y):
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def pointwise_conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    assert weight.shape[2:] == (1, 1) and groups == 1 and pad_type == "valid" and list(strides) == [1, 1]
    result = np.einsum("oi,bihw->bohw", weight[:, :, 0, 0], x)
    return result if bias is None else result + bias[:, None, None]


def layer_norm(x, axes, epsilon, gamma=1, beta=0):
    axes = tuple(axes)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) * gamma + beta


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x, mode):
    if mode == "EXACT":
        return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    assert mode == "TANH_APPROXIMATION"
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def unary(function):
    return lambda x: function(x)


def binary(function):
    return lambda x, y: function(x, y)


def reduction(function):
    return lambda x, keep_dims, axes=None: function(x, None if axes is None else tuple(axes), keepdims=bool(keep_dims))


SAME_UNARY = ["abs", "cos", "exp", "logical_not", "sin", "sqrt", "square", "tanh"]
SAME_BINARY = ["add", "equal", "greater", "greater_equal", "less", "less_equal", "logical_and", "logical_or"]
SAME_BINARY += ["maximum", "minimum", "not_equal"]
OPS = {
    **{name: unary(getattr(np, name)) for name in SAME_UNARY},
    **{name: binary(getattr(np, name)) for name in SAME_BINARY},
    "cast": lambda x, dtype: x,  # Every result is converted to its declared type.
    "concat": concat,
    "conv": pointwise_conv,
    "cumsum": cumsum,
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "fill_like": lambda ref_tensor, value: np.full(ref_tensor.shape, value),
    "gather": gather,
    "gelu": gelu,
    "identity": lambda x: x,
    "layer_norm": layer_norm,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "log": lambda x, epsilon: np.log(x + epsilon),
    "matmul": matmul,
    "mul": binary(np.multiply),
    "pow": binary(np.power),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "real_div": binary(np.divide),
    "reduce_l2_norm": reduction(lambda x, axes, keepdims: np.sqrt(np.square(x).sum(axes, keepdims=keepdims))),
    "reduce_max": reduction(np.max),
    "reduce_mean": reduction(np.mean),
    "reduce_sum": reduction(np.sum),
    "reshape": lambda x, shape: x.reshape(shape),
    "rsqrt": lambda x, epsilon: 1 / np.sqrt(x + epsilon),
    "scaled_dot_product_attention": attention,
    "select": lambda cond, a, b: np.where(cond, a, b),
    "shape": unary(np.shape),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "slice_by_index": lambda x, **bounds: x[slices(**bounds)],
    "slice_update": slice_update,
    "softmax": softmax,
    "squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "sub": binary(np.subtract),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
}


class Evaluator:
    def __init__(self, program, function="main", fp16=False):
        from coremltools.converters.mil.mil import types

        self.types, self.function, self.fp16 = types, program.functions[function], fp16
        self.constants = {
            op.outputs[0]: self.convert(op.outputs[0], constant_value(op))
            for op in self.function.operations
            if is_constant(op)
        }
        self.states = {
            var: np.zeros(var.shape, np.float32)
            for var in self.function.inputs.values()
            if types.is_state(var.sym_type)
        }

    def convert(self, var, value):
        """Floats are held in fp32, whatever they were rounded to."""
        if self.types.is_str(var.dtype):
            return value
        declared = self.types.nptype_from_builtin(var.dtype)
        if declared != np.float16:
            return np.asarray(value).astype(declared, copy=False)
        with np.errstate(over="ignore"):
            return np.asarray(value, np.float16 if self.fp16 else np.float32).astype(np.float32, copy=False)

    def run(self, op, values):
        if op.op_type == "read_state":
            return self.states[op.input]
        if op.op_type == "coreml_update_state":  # What coremltools makes of write_state.
            self.states[op.state] = values[op.value]
            return values[op.value]
        arguments = {
            name: [values[item] for item in var] if isinstance(var, list | tuple) else values[var]
            for name, var in op.inputs.items()
        }
        return OPS[op.op_type](**arguments)

    def predict(self, inputs):
        values = dict(self.constants)
        for name, array in inputs.items():
            values[self.function.inputs[name]] = self.convert(self.function.inputs[name], array)
        operations = [op for op in self.function.operations if not is_constant(op)]
        last_reader = {var: op for op in operations for var in op.get_flattened_inputs()}
        for op in operations:
            results = self.run(op, values)
            for var, result in zip(op.outputs, results if len(op.outputs) > 1 else [results], strict=True):
                values[var] = self.convert(var, result)
                sizes = zip(var.shape, values[var].shape, strict=True)
                assert all(not isinstance(declared, int) or declared == size for declared, size in sizes), var.name
            for var in op.get_flattened_inputs():
                if last_reader[var] is op and var not in self.function.outputs:
                    values.pop(var, None)
        return {var.name: values[var] for var in self.function.outputs}
