/* Sentence embeddings from an encoder, as sentence-transformers computes them. Include <pippin.h>, not this file.
 *
 * A text's embedding depends neither on the other texts of a call nor on the thread count. */
#ifndef PIPPIN_EMBED_H
#define PIPPIN_EMBED_H

#include "pippin/model.h"

typedef struct pippin_embedder pippin_embedder; /* For one thread at a time. Its model outlives it. */

/* True for a BERT, RoBERTa or XLM-R checkpoint, and for a package that pippin made of one. It cannot chat. */
PIPPIN_API bool pippin_model_is_encoder(const pippin_model *model);

/* Reads the tokenizer and packs the weights. PIPPIN_ERR_UNSUPPORTED for a model that is no encoder. */
PIPPIN_API pippin_status pippin_embedder_create(pippin_model *model, pippin_embedder **out, pippin_error *err);
PIPPIN_API void pippin_embedder_destroy(pippin_embedder *embedder);

/* The library owns this and may append fields. */
typedef struct {
    size_t dimensions;
    size_t max_tokens;   /* Of a text, with its prompt and special tokens. The model's `context` option changes it. */
    bool normalized;     /* The model itself gives embeddings of length 1. */
    size_t head_outputs; /* Of the linear head in a fitted package; else 0. */
} pippin_embedder_info;

PIPPIN_API const pippin_embedder_info *pippin_embedder_describe(const pippin_embedder *embedder);

typedef struct {
    const char *text; /* May hold NULs. */
    size_t size;
} pippin_embed_text;

/* Called on the caller's thread, before, many times during and after each pass, with the number of texts that are done.
 * Returning false cancels. */
typedef bool pippin_embed_callback(void *context, size_t done);

typedef struct {
    size_t size;
    /* What goes in front of each text: one of the model's prompts by its name, or any text, even "". At most one of
     * them is set. With neither it is the model's default prompt, if it has one. */
    const char *prompt_name, *prompt;
    bool truncate;      /* A text past `max_tokens` loses its end. Otherwise it is PIPPIN_ERR_LIMIT. */
    bool normalize;     /* Scales each embedding to length 1, where the model does not. */
    bool parse_special; /* "[SEP]" in a text becomes that token, as upstream. By default it stays text. */
    pippin_embed_callback *callback;
    void *context;
    float *logits;  /* Unless NULL, gets `head_outputs` numbers for each text. */
    size_t *tokens; /* Unless NULL, gets the number of tokens that were read of each text. */
} pippin_embed_options;
#define PIPPIN_EMBED_OPTIONS_INIT {sizeof(pippin_embed_options)}

/* Writes `dimensions` numbers for each of `count` texts, in their order; `embeddings` may be NULL. Many texts share a
 * pass, without padding. A message about one of several texts starts with "text N: ", counting from 1. The embedder
 * stays usable after any failure. */
PIPPIN_API pippin_status pippin_embed(pippin_embedder *embedder, const pippin_embed_text *texts, size_t count,
                                      const pippin_embed_options *options, float *embeddings, pippin_error *err);

/* Fails as pippin_embed would for that text, without running the model, or else counts its tokens. */
PIPPIN_API pippin_status pippin_embed_count(pippin_embedder *embedder, pippin_embed_text text,
                                            const pippin_embed_options *options, size_t *tokens, pippin_error *err);

typedef struct {
    size_t texts;
    double min_cosine;
    double max_length_error;     /* Of an embedding, as a share of the reference's length. */
    double max_logit_difference; /* 0 unless both have a head. */
} pippin_embed_agreement;

/* Embeds each of `size` bytes of `lines`, or for NULL a few built-in texts, with two encoders. Texts are cut to the
 * shorter model's length. */
PIPPIN_API pippin_status pippin_embed_compare(pippin_model *model, pippin_model *reference, const char *lines,
                                              size_t size, pippin_embed_agreement *out, pippin_error *err);

/* For pippin_convert: logits = weights * embedding + biases, as a second output of an encoder's package. */
typedef struct {
    size_t inputs, outputs;
    const float *weights;    /* [outputs, inputs] */
    const float *biases;     /* [outputs] */
    const char *description; /* Stored as the metadata PIPPIN_HEAD_KEY. */
    const char *report;      /* A JSON object, whose members join the export report; or NULL. */
} pippin_linear_head;

#define PIPPIN_HEAD_KEY "pippin.head"

#endif
