/* Checkpoints that were saved quantised: by MLX, or in FP8 with a scale for each block. */
#ifndef PIPPIN_CHECKPOINT_QUANTIZED_H
#define PIPPIN_CHECKPOINT_QUANTIZED_H

#include "base/json.h"
#include "checkpoint/tensors.h"

typedef struct {
    enum { PIPPIN_SAVED_PLAIN, PIPPIN_SAVED_MLX, PIPPIN_SAVED_FP8 } method;
    struct pippin_tensor_blocks blocks; /* Their sizes. */
    const pippin_json *settings;        /* MLX lists here the modules that differ. */
} pippin_quantization;

/* From a config.json. Any other method is refused. Messages name the key, not the file. */
pippin_status pippin_quantization_read(const pippin_json *config, pippin_quantization *out, pippin_error *err);
/* Joins each tensor of codes with its scales and biases. */
pippin_status pippin_quantization_apply(const pippin_quantization *quantization, pippin_tensors *tensors,
                                        pippin_error *err);
/* MLX saves a convolution over each channel as [channels, taps, 1]. Gives those PyTorch's shape, which has the same
 * bytes, and says whether there were any. */
bool pippin_restore_mlx_convolutions(pippin_tensors *tensors);

#endif
