#include "checkpoint/quantized.h"

#include "base/file.h"
#include "checkpoint/families/keys.h"

#define WEIGHT ".weight"

static pippin_status expect_name(const pippin_keys *keys, const char *key, const char *only) {
    const char *name = only;
    PIPPIN_TRY(pippin_read_name(keys, key, &name));
    if (!strcmp(name, only)) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s \"%.80s\" is not supported, only %s", key, name, only);
}

static pippin_status read_mlx(const pippin_keys *keys, struct pippin_tensor_blocks *out) {
    *out = (struct pippin_tensor_blocks){.rows = 1, .columns = -1, .bits = -1};
    PIPPIN_TRY(expect_name(keys, "mode", "affine"));
    PIPPIN_TRY(pippin_read_int(keys, "group_size", 1, INT32_MAX, &out->columns));
    return pippin_read_int(keys, "bits", 2, 8, &out->bits);
}

static pippin_status read_fp8(const pippin_keys *keys, struct pippin_tensor_blocks *out) {
    PIPPIN_TRY(expect_name(keys, "quant_method", "fp8"));
    PIPPIN_TRY(expect_name(keys, "fmt", "e4m3"));
    PIPPIN_TRY(expect_name(keys, "activation_scheme", "dynamic"));
    const pippin_json *sizes = pippin_look_up(keys, "weight_block_size");
    int64_t rows = 128, columns = 128;
    if (!pippin_is_absent(keys, "weight_block_size") &&
        (!pippin_json_is(sizes, PIPPIN_JSON_ARRAY) || sizes->count != 2 || !pippin_json_int(&sizes->items[0], &rows) ||
         !pippin_json_int(&sizes->items[1], &columns) || rows < 1 || columns < 1))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "weight_block_size is not two positive integers");
    *out =
        (struct pippin_tensor_blocks){.rows = pippin_saturate_int32(rows), .columns = pippin_saturate_int32(columns)};
    return PIPPIN_OK;
}

pippin_status pippin_quantization_read(const pippin_json *config, pippin_quantization *out, pippin_error *err) {
    pippin_keys levels = {{config, pippin_json_get(config, "text_config")}, err};
    const char *key =
        pippin_is_in_use(pippin_look_up(&levels, "quantization")) ? "quantization" : "quantization_config";
    *out = (pippin_quantization){.settings = pippin_look_up(&levels, key)};
    if (!pippin_is_in_use(out->settings)) return PIPPIN_OK;
    pippin_keys keys = {{out->settings}, err};
    out->method = pippin_look_up(&keys, "quant_method") ? PIPPIN_SAVED_FP8 : PIPPIN_SAVED_MLX;
    pippin_status status =
        out->method == PIPPIN_SAVED_FP8 ? read_fp8(&keys, &out->blocks) : read_mlx(&keys, &out->blocks);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", key);
}

/* `part` has an entry for each block of `tensor`. */
static pippin_status join(const pippin_checkpoint_tensor *tensor, pippin_checkpoint_tensor *part,
                          const pippin_stored_tensor **out, pippin_error *err) {
    if (!part)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s lacks its scales or biases", tensor->file,
                           tensor->name);
    size_t down = pippin_divide_up((size_t)tensor->shape.dims[0], (size_t)tensor->blocks.rows);
    size_t across = pippin_divide_up((size_t)tensor->shape.dims[1], (size_t)tensor->blocks.columns);
    PIPPIN_TRY(pippin_check_tensor(part, PIPPIN_SHAPE((int64_t)down, (int64_t)across), "the quantisation", err));
    part->skipped = true;
    *out = part->stored;
    return PIPPIN_OK;
}

static pippin_status join_mlx(const pippin_quantization *quantization, pippin_tensors *tensors,
                              pippin_checkpoint_tensor *tensor, pippin_error *err) {
    size_t stem = strlen(tensor->name) - strlen(WEIGHT);
    const char *module = pippin_arena_copy(tensors->arena, tensor->name, stem);
    if (!module) return pippin_fail_nomem(err);
    pippin_keys keys = {{pippin_json_get(quantization->settings, module), quantization->settings}, err};
    pippin_status status = read_mlx(&keys, &tensor->blocks);
    if (status != PIPPIN_OK)
        return pippin_error_prefix(err, status, "%s: the quantization of %s", tensor->file, module);
    int64_t bits = 32 * tensor->shape.dims[1];
    if (bits % ((int64_t)tensor->blocks.bits * tensor->blocks.columns))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: tensor %s does not hold whole groups of %d codes of %d bits",
                           tensor->file, tensor->name, tensor->blocks.columns, tensor->blocks.bits);
    tensor->shape.dims[1] = bits / tensor->blocks.bits;
    PIPPIN_TRY(join(tensor, pippin_tensors_find(tensors, module, stem, ".scales"), &tensor->blocks.scales, err));
    return join(tensor, pippin_tensors_find(tensors, module, stem, ".biases"), &tensor->blocks.biases, err);
}

pippin_status pippin_quantization_apply(const pippin_quantization *quantization, pippin_tensors *tensors,
                                        pippin_error *err) {
    for (pippin_checkpoint_tensor *tensor = tensors->first; tensor; tensor = tensor->next) {
        const pippin_stored_tensor *stored = tensor->stored;
        if (stored->shape.rank != 2 || stored->strides || !pippin_ends_with(tensor->name, WEIGHT)) continue;
        if (quantization->method == PIPPIN_SAVED_MLX && stored->dtype == PIPPIN_UINT32) {
            PIPPIN_TRY(join_mlx(quantization, tensors, tensor, err));
        } else if (quantization->method == PIPPIN_SAVED_FP8 && stored->e4m3) {
            tensor->blocks = quantization->blocks;
            /* Despite their name, these multiply. */
            pippin_checkpoint_tensor *scales = pippin_tensors_find(tensors, tensor->name, SIZE_MAX, "_scale_inv");
            PIPPIN_TRY(join(tensor, scales, &tensor->blocks.scales, err));
        }
    }
    return PIPPIN_OK;
}

bool pippin_restore_mlx_convolutions(pippin_tensors *tensors) {
    bool found = false;
    for (pippin_checkpoint_tensor *tensor = tensors->first; tensor; tensor = tensor->next) {
        const int64_t *dims = tensor->shape.dims;
        if (tensor->shape.rank != 3 || dims[1] < 2 || dims[2] != 1) continue;
        if (!pippin_ends_with(tensor->name, "conv1d" WEIGHT)) continue;
        tensor->shape = PIPPIN_SHAPE(dims[0], 1, dims[1]);
        found = true;
    }
    return found;
}
