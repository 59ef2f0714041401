/* Opening a model, and asking what it is. Include <pippin.h>, not this file. */
#ifndef PIPPIN_MODEL_H
#define PIPPIN_MODEL_H

#include "pippin/chat.h"

typedef struct pippin_model pippin_model; /* Threads may share one. It outlives its sessions and states. */

enum { PIPPIN_MAX_DRAFT_BLOCK = 32 };

typedef enum {
    PIPPIN_KV_CACHE_DEFAULT = 0, /* A package's own type, or fp16 for a checkpoint. */
    PIPPIN_KV_CACHE_INT8 = 1     /* One scale per 32 elements of a head: 9/16 of the memory, and other logits. */
} pippin_kv_cache;

/* A drafter's errors cost acceptance and never a token, so its matrices are compressed as it loads. */
typedef enum {
    PIPPIN_DRAFT_AUTO = 0, /* INT4, but INT8 for a matrix with fewer than 1024 rows or columns, which loses more. */
    PIPPIN_DRAFT_INT4 = 1,
    PIPPIN_DRAFT_INT8 = 2,
    PIPPIN_DRAFT_AS_STORED = 3
} pippin_draft_quantize;

typedef struct {
    size_t size;
    int threads; /* 0: one for each physical core, within affinity and container limits. */
    pippin_math math;
    pippin_quantize quantize; /* For a checkpoint; a package is refused unless this is NONE. */
    bool no_passes;           /* Runs the plain ops: slow, and the reference for every optimisation. */
    /* Tokens in a session. 0: a package's own, or a checkpoint's maximum up to 8192. A package's cannot be raised. */
    size_t context;
    const char *tokenizer; /* A folder with tokenizer.json, the template and configs. NULL: beside the model. */
    const char *function;  /* The function that generates, and predicts by default. NULL: the package's default. */
    /* Speculative decoding for every session, which changes no token: "lookup"; "mtp" for the model's own MTP head;
     * "auto" for that if there is one, or else lookup; or the folder of a drafter or of a small model with the same
     * vocabulary. NULL or "none": none. */
    const char *draft;
    /* Rows in a verifying pass, the chosen token and the drafts after it; up to PIPPIN_MAX_DRAFT_BLOCK. 0: adapts to
     * the measured acceptance and pass times, down to no drafting. */
    size_t draft_block;
    pippin_kv_cache kv_cache; /* INT8 is refused for a package, a model without a KV cache, and PIPPIN_MATH_FP16. */
    /* The folder of the checkpoint that a package was made from. It gives what the publisher left out: the embedding,
     * the base of the rotation, the tokenizer. NULL: a config.json beside the package has to do. */
    const char *source;
    const char *base; /* The checkpoint folder under a LoRA adapter alone. NULL: the folder that the adapter names. */
    pippin_draft_quantize draft_quantize;
    /* How many of the lowest ids a DFlash, DSpark or MTP drafter starts a request with; it adds others as the text
     * shows them. 0: an eighth of the vocabulary, and at least 8192. */
    size_t draft_vocabulary;
    /* "cpu", "vulkan" or "vulkan:N", as pippin_devices lists them. NULL: the CPU. A function that the device cannot
     * take is PIPPIN_ERR_UNSUPPORTED when it is first needed. */
    const char *device;
} pippin_model_options;
#define PIPPIN_MODEL_OPTIONS_INIT {sizeof(pippin_model_options)}

/* `path` is a package, a checkpoint folder, or a folder of one package or of parts. Opening reads the description only:
 * weights are packed, and the tokenizer is read, when first needed.
 *
 * Files that are overwritten later never change an answer: a call gives the opened model's, or PIPPIN_ERR_IO when it
 * needs something that is gone. They are read through mappings only during the calls that open, inspect and pack. */
PIPPIN_API pippin_status pippin_model_open(const char *path, const pippin_model_options *options, pippin_model **out,
                                           pippin_error *err);
PIPPIN_API void pippin_model_close(pippin_model *model);

/* Compiles the chosen function and packs its weights now, so that the first request does not wait for that. */
PIPPIN_API pippin_status pippin_model_prepare(pippin_model *model, pippin_error *err);

/* The library owns this and may append fields. */
typedef struct {
    const char *path;             /* Of the package or the checkpoint folder. */
    bool is_package;              /* Otherwise a checkpoint. */
    const char *kernels;          /* The level in use, as PIPPIN_CPU spells it. */
    int threads;                  /* In use. */
    const char *tokenizer_folder; /* NULL when no tokenizer.json was found. */
    const char *tokenizer_name;   /* The Hugging Face name that a package gives for its tokenizer, or NULL. */
    uint64_t state_bytes;         /* Of one session or state object, when full. */
    size_t context;               /* Tokens in a session; 0 when the function is not a known kind of language model. */
    const char *device;           /* As in the options, and never NULL. */
} pippin_model_info;

PIPPIN_API const pippin_model_info *pippin_model_describe(const pippin_model *model);

/* What this machine can compute on, as docs/reference/gpu.md describes. Free `*json` with pippin_free. */
PIPPIN_API pippin_status pippin_devices(char **json, pippin_error *err);

/* The names of the files that make one model of all the packages in their folder. NULL past the last index. */
PIPPIN_API const char *pippin_model_manifest_name(size_t index);

/* For callers that fetch models: the path or hub name that the LoRA adapter in `path` gives for its base, and the
 * revision. Each may be empty. Both are NULL unless `path` is an adapter alone. Free them with pippin_free. */
PIPPIN_API pippin_status pippin_model_base_name(const char *path, char **name, char **revision, pippin_error *err);

/* For a model that found no tokenizer: gives it one, as the `tokenizer` option would have. Sessions that exist keep
 * the stop ids and sampling defaults that they were made with. Other threads may be predicting or generating, but none
 * may be reading `tokenizer_folder` or inspecting the model. */
PIPPIN_API pippin_status pippin_model_set_tokenizer(pippin_model *model, const char *folder, pippin_error *err);

/* The model's tokenizer and template, read on the first call. `*out` belongs to the model. */
PIPPIN_API pippin_status pippin_model_chat(pippin_model *model, const pippin_chat **out, pippin_error *err);

/* Under PIPPIN_MATH_FP16: the name of the first op, in any call so far, whose finite result was too large for fp16,
 * with its kind in `*op`. Both live as long as the model. NULL when none was. */
PIPPIN_API const char *pippin_model_overflow(const pippin_model *model, const char **op);

/* An entry of a package's user-defined metadata, or NULL. */
PIPPIN_API const char *pippin_model_metadata(const pippin_model *model, const char *key);

typedef enum {
    PIPPIN_ELEMENT_OTHER = 0,
    PIPPIN_ELEMENT_FLOAT16 = 1,
    PIPPIN_ELEMENT_BFLOAT16 = 2,
    PIPPIN_ELEMENT_FLOAT32 = 3,
    PIPPIN_ELEMENT_FLOAT64 = 4,
    PIPPIN_ELEMENT_INT8 = 5,
    PIPPIN_ELEMENT_INT16 = 6,
    PIPPIN_ELEMENT_INT32 = 7,
    PIPPIN_ELEMENT_INT64 = 8,
    PIPPIN_ELEMENT_UINT8 = 9,
    PIPPIN_ELEMENT_UINT16 = 10,
    PIPPIN_ELEMENT_UINT32 = 11,
    PIPPIN_ELEMENT_UINT64 = 12,
    PIPPIN_ELEMENT_BOOL = 13 /* A byte each. */
} pippin_element_type;

/* What a feature stands for. pippin_predict takes and gives each as an array. An image is [1, channels, height, width],
 * with the channels in the order of the name and, but for FLOAT16, values from 0 to 255. */
typedef enum {
    PIPPIN_FORM_ARRAY,
    PIPPIN_FORM_GRAYSCALE,
    PIPPIN_FORM_GRAYSCALE_FLOAT16,
    PIPPIN_FORM_RGB,
    PIPPIN_FORM_BGR,
    PIPPIN_FORM_CLASS,              /* One index into the labels. */
    PIPPIN_FORM_CLASS_PROBABILITIES /* One for each label. */
} pippin_feature_form;

typedef enum { PIPPIN_FEATURE_INPUT = 0, PIPPIN_FEATURE_STATE = 1, PIPPIN_FEATURE_OUTPUT = 2 } pippin_feature_kind;

/* The library owns this and may append fields. */
typedef struct {
    const char *name;
    pippin_element_type type;
    size_t rank;                  /* 0 also for an output whose shape is not described. */
    const int64_t *shape;         /* The default. In these three, -1 means unknown or unbounded. */
    const int64_t *lower, *upper; /* Inclusive. */
    bool optional;                /* When it is left out, it has the default shape and the model's default value. */
    pippin_feature_form form;
    const char *const *labels; /* Of a classifier's outputs; else NULL. */
    size_t label_count;
    bool integer_labels; /* They are numbers, spelled in decimal. */
} pippin_feature_info;

/* Both give NULL past the last index. A NULL `function` means the one chosen at opening. */
PIPPIN_API const char *pippin_model_function(const pippin_model *model, size_t index);
PIPPIN_API const pippin_feature_info *pippin_model_feature(const pippin_model *model, const char *function,
                                                           pippin_feature_kind kind, size_t index);

/* Checks every function and reports on it, without packing weights. Free `*json` with pippin_free.
 *
 *   {path, kind: "package" | "checkpoint", specification, default_function, tokenizer, metadata: {key: value},
 *    weight_bytes, state_bytes, weights: [{format, tensors, elements, bytes}],
 *    functions: [{name, opset, decoder: null | {convention, context, chunk, vocab_size},
 *                 inputs, states, outputs: [{name, dtype, shape, lower?, upper?, choices?, form?, optional?}],
 *                 ops_before: {op: count}, ops_after: {op: count}, unfused: [{kind, count, first}]}]} */
PIPPIN_API pippin_status pippin_model_inspect(const pippin_model *model, char **json, pippin_error *err);

#endif
