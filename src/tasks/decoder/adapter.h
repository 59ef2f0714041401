/* What a package convention has to supply. */
#ifndef PIPPIN_TASKS_DECODER_ADAPTER_H
#define PIPPIN_TASKS_DECODER_ADAPTER_H

#include "base/buffer.h"
#include "tasks/decoder/recurrent.h"

struct pippin_sequence {
    const pippin_decoder *decoder;
    pippin_frame *frame;
    pippin_frame *prefill_frame; /* For the decoder's function of that name; made on first use. */
    pippin_states *states;
    int32_t *tokens; /* Room for the context. */
    size_t length;
    size_t mark; /* The length before a tentative feed. */
    bool tentative;
    pippin_recurrent *recurrent; /* NULL without recurrent layers. */
    size_t padded_rows;          /* What the adapter's function of that name says. */
    int32_t valid_length;
    int32_t *rows;          /* The wanted rows of a call. */
    pippin_buffer gathered; /* Logits that took more than one call. */
    void *inputs;           /* The adapter's: `input_bytes`, zeroed at first. */
};

typedef struct pippin_adapter {
    /* Whether the function has this convention; if so, fills in the decoder's name, capabilities, capacity, chunk and
     * inputs other than `ids`. */
    bool (*bind)(pippin_decoder *decoder);
    size_t (*input_bytes)(const pippin_decoder *decoder);
    /* Sets the inputs for the `count` tokens that are stored after the sequence's length, and says which row of the
     * logits the first of them gets. */
    pippin_status (*prepare)(pippin_sequence *sequence, size_t count, size_t *first_row, pippin_error *err);
    void (*copy_states)(pippin_sequence *to, const pippin_sequence *from); /* NULL when there are none. */
    /* Once the function is compiled: the rows that every call must have, or 0. May be NULL. */
    size_t (*padded_rows)(const pippin_decoder *decoder);
    /* Takes the sequence some or all of the way to `end`, over tokens whose logits are not wanted. May be NULL. */
    pippin_status (*fill_cache)(pippin_sequence *sequence, size_t end, pippin_error *err);
} pippin_adapter;

extern const pippin_adapter pippin_stateful_adapter, pippin_hybrid_adapter, pippin_stateless_adapter,
    pippin_split_adapter;

/* The parts of the stateful adapter that the hybrid one shares. This `bind` does not mind further inputs. */
bool pippin_stateful_bind(pippin_decoder *decoder);
size_t pippin_stateful_input_bytes(const pippin_decoder *decoder);
/* For a call of `rows` at the position `begin`, of which the first `real` are the sequence's tokens. */
pippin_status pippin_stateful_set_inputs(pippin_sequence *sequence, size_t begin, size_t real, size_t rows,
                                         pippin_error *err);
void pippin_stateful_copy_states(pippin_sequence *to, const pippin_sequence *from);

/* The feature with either spelling, or NULL. */
const pippin_feature *pippin_feature_either(const pippin_features *features, const char *name, const char *other);
/* Whether a feature is one row of something: every axis but the last may have size 1. */
bool pippin_feature_is_row(const pippin_feature *feature);
/* Sizes of the n-th axis from the end: the largest allowed, and the smallest that holds `size` (0 when none does). */
size_t pippin_feature_largest(const pippin_feature *feature, int n);
size_t pippin_feature_fit(const pippin_feature *feature, int n, size_t size);

/* Sets an input of the feature's rank whose last two axes are `rows` and `columns`. */
pippin_status pippin_sequence_set_input(pippin_sequence *sequence, const pippin_feature *feature, size_t rows,
                                        size_t columns, const void *data, pippin_error *err);

#endif
