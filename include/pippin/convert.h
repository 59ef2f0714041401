/* Converting a checkpoint to a Core ML release. Include <pippin.h>, not this file. */
#ifndef PIPPIN_CONVERT_H
#define PIPPIN_CONVERT_H

#include "pippin/embed.h"

/* The processor that packages are laid out for, or checked for. */
typedef enum { PIPPIN_TARGET_DEFAULT = 0, PIPPIN_TARGET_GPU = 1, PIPPIN_TARGET_NEURAL_ENGINE = 2 } pippin_target;

typedef enum {
    PIPPIN_STAGE_CHECK = 0,     /* Last: the written package runs beside its source; in tokens. */
    PIPPIN_STAGE_GENERATE = 1,  /* The model writes calibration text; in tokens. */
    PIPPIN_STAGE_CALIBRATE = 2, /* In tokens. */
    PIPPIN_STAGE_WRITE = 3,     /* In bytes of weights. */
    PIPPIN_STAGE_MEASURE = 4    /* For `bits`: what rounding each matrix costs; in matrices. */
} pippin_convert_stage;

/* Called often, on the caller's thread. Returning false ends the conversion with PIPPIN_ERR_CANCELLED. */
typedef bool pippin_convert_progress(void *user, pippin_convert_stage stage, uint64_t done, uint64_t total);

typedef struct {
    size_t size;
    /* PIPPIN_QUANTIZE_NONE: INT8 for a language model, or INT4 with calibration or `int8_table`; else FP16. */
    pippin_quantize quantize;
    bool int8_table;           /* The embedding table, and so a tied head, is int8 beside narrower matrices. */
    bool stateless;            /* No cache: every call takes the whole context. */
    bool force;                /* Replaces what an earlier conversion wrote for this output. */
    size_t max_context_length; /* 0: 2048, or 256 if stateless; less where the model's own maximum is. */
    size_t max_query_length;   /* Tokens in one call. 0: 512. Cut down to the context. */

    /* Either of these makes int4 and palettes round so as to suit real activations. A language model in 4 or 6 bits
     * has the first by default. */
    bool calibrate_self;          /* The model writes the text, from a fixed seed. */
    const char *calibration_file; /* A text file. It needs the source's tokenizer. */
    size_t calibration_tokens;    /* At most this many. 0: 8192. */
    pippin_math math;             /* Of calibration. PIPPIN_MATH_EXACT holds no copy of the weights. */

    const char *source_name;     /* The Hugging Face name for the metadata. NULL: the folder's name is recorded. */
    const char *source_revision; /* May be NULL. */
    int threads;                 /* 0: one for each usable core. The result does not depend on it. */
    pippin_convert_progress *progress;
    void *user;

    const char *functions; /* A decision model's, such as "L256_N32,L512_N64". NULL: those of its published port. */

    /* A drafter's. Its output is the bundle's folder, and its weights are fp16 unless `quantize` or `lut_bits` is set.
     */
    size_t block_size;   /* 0: 8. */
    size_t sink, window; /* Its cache keeps so many of the first and of the last positions. 0: 64 and 1024. */
    size_t lut_bits;     /* 4, 6 or 8 stores the matrices as palettes. */
    bool no_sink;

    double max_kl; /* The mean KL divergence from the source past which it is PIPPIN_ERR_NUMERIC. 0: 0.7. */

    const char *calibration_encoding; /* Of `calibration_file`: any name that iconv knows. NULL: UTF-8. */
    const char *base;                 /* As in pippin_model_options. */

    /* The default is the GPU, or for a drafter the Neural Engine. For that engine a language model becomes parts, and
     * the output is their folder. Its defaults are then LUT6, a context of 1024 and 64 tokens a call. */
    pippin_target target;
    size_t max_part_bytes;          /* Of each such part. 0: 1,000,000,000. */
    const pippin_linear_head *head; /* Goes inside an encoder's package; may be NULL. */
    bool mtp; /* Keeps a language model's MTP head, as one more function. It is an error if there is none. */

    bool no_calibration; /* Rounds each weight to the nearest, which is quick and loses much more. */
    /* Unless 0, from 4 to 8: each matrix gets the format that lets all lose least within so many bits a weight, scales
     * and palettes included. `quantize` is then NONE, or any palette to choose among palettes alone. */
    double bits;
} pippin_convert_options;
#define PIPPIN_CONVERT_OPTIONS_INIT {sizeof(pippin_convert_options)}

/* Converts the checkpoint folder `source` to the package `output`, X.mlpackage. Its parent is made if need be, and gets
 * the tokenizer, configs, licence files, coreml_artifacts.json and validation/X-export.json. After any failure the
 * folder is as it was. An earlier conversion with other content is PIPPIN_ERR_ARGUMENT unless `force` is set, and so,
 * always, is a file in the way that pippin did not write, or a change to what another model in the folder reads.
 * `*json` is the export report (docs/reference/convert.md); free it with pippin_free. */
PIPPIN_API pippin_status pippin_convert(const char *source, const char *output, const pippin_convert_options *options,
                                        char **json, pippin_error *err);

#endif
