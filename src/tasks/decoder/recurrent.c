#include "tasks/decoder/recurrent.h"

#include <stdlib.h>

#include "base/pages.h"

#define OUTPUT_PREFIX "new_"

/* The first copy is the empty sequence's: zeros, never written. */
enum { EMPTY = 0, COPIES = 1 + PIPPIN_RECURRENT_COPIES, MAX_PENDING = 2, ALIGNMENT = 64 };

typedef struct {
    char *data;
    size_t length;
    uint64_t kept; /* When it was last kept or gone back to; 0 when it may be written over. */
} copy;

struct pippin_recurrent {
    const pippin_function *function;
    size_t bytes, count;
    copy copies[COPIES];
    size_t current, other; /* The other is the one being written. */
    size_t pending[MAX_PENDING];
    uint64_t clock;
    struct {
        size_t input, output;
    } pairs[];
};

static const pippin_feature *output_of(const pippin_function *function, const pippin_feature *input) {
    if (!pippin_dtype_is_float(input->dtype) || !pippin_shape_is_concrete(&input->value->type.shape)) return NULL;
    for (size_t i = 0, size = strlen(OUTPUT_PREFIX); i < function->outputs.count; i++) {
        const pippin_feature *output = &function->outputs.items[i];
        if (!strncmp(output->name, OUTPUT_PREFIX, size) && !strcmp(output->name + size, input->name))
            return pippin_dtype_is_float(output->dtype) ? output : NULL;
    }
    return NULL;
}

static size_t bytes_of(const pippin_feature *input) {
    return pippin_round_up(pippin_shape_count(&input->value->type.shape) * sizeof(float), ALIGNMENT);
}

size_t pippin_recurrent_count(const pippin_function *function, size_t *bytes) {
    size_t count = 0, total = 0;
    for (size_t i = 0; i < function->inputs.count; i++) {
        if (!output_of(function, &function->inputs.items[i])) continue;
        count++;
        total += bytes_of(&function->inputs.items[i]);
    }
    *bytes = total;
    return count;
}

bool pippin_recurrent_replays(const pippin_function *function) {
    for (size_t i = 0; i < function->outputs.count; i++) {
        const pippin_feature *output = &function->outputs.items[i];
        if (strncmp(output->name, OUTPUT_PREFIX, strlen(OUTPUT_PREFIX)) != 0) continue;
        const pippin_op_def *def = output->value->producer ? pippin_op_find(output->value->producer->op) : NULL;
        if (!def || !def->replay) return false;
    }
    return true;
}

pippin_status pippin_recurrent_create(const pippin_function *function, pippin_recurrent **out, pippin_error *err) {
    *out = NULL;
    size_t bytes, count = pippin_recurrent_count(function, &bytes);
    if (!count) return PIPPIN_OK;
    pippin_recurrent *states = calloc(1, sizeof *states + count * sizeof *states->pairs);
    if (!states) return pippin_fail_nomem(err);
    states->function = function;
    states->bytes = pippin_max(bytes, ALIGNMENT);
    for (size_t i = 0; i < function->inputs.count; i++) {
        const pippin_feature *output = output_of(function, &function->inputs.items[i]);
        if (!output) continue;
        states->pairs[states->count].input = i;
        states->pairs[states->count++].output = (size_t)(output - function->outputs.items);
    }
    for (size_t i = 0; i < COPIES; i++) {
        if ((states->copies[i].data = pippin_pages_alloc(states->bytes, i != EMPTY))) continue;
        pippin_recurrent_destroy(states);
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for recurrent states of %zu bytes", bytes);
    }
    *out = states;
    return PIPPIN_OK;
}

void pippin_recurrent_destroy(pippin_recurrent *states) {
    for (size_t i = 0; states && i < COPIES; i++) pippin_pages_free(states->copies[i].data, states->bytes);
    free(states);
}

void pippin_recurrent_bind(pippin_recurrent *states, pippin_frame *frame) {
    for (states->other = EMPTY + 1; states->other == states->current || states->copies[states->other].kept;)
        states->other++;
    for (size_t i = 0, offset = 0; i < states->count; i++) {
        const pippin_feature *input = &states->function->inputs.items[states->pairs[i].input];
        const pippin_shape *shape = &input->value->type.shape;
        pippin_frame_force_input(frame, states->pairs[i].input, shape, states->copies[states->current].data + offset);
        pippin_frame_place_output(frame, states->pairs[i].output, states->copies[states->other].data + offset,
                                  pippin_shape_count(shape));
        offset += bytes_of(input);
    }
}

static size_t length_of(const pippin_recurrent *states) { return states->copies[states->current].length; }

static void keep_current(pippin_recurrent *states) {
    if (states->current == EMPTY) return;
    copy *oldest = &states->copies[states->current];
    oldest->kept = ++states->clock;
    size_t kept = 0;
    for (copy *item = states->copies; item < states->copies + COPIES; item++) {
        kept += item->kept != 0;
        if (item->kept && item->kept < oldest->kept) oldest = item;
    }
    if (kept > PIPPIN_DECODER_KEPT_STATES) oldest->kept = 0;
}

void pippin_recurrent_advance(pippin_recurrent *states, size_t count) {
    states->copies[states->other].length = length_of(states) + count;
    states->current = states->other;
    for (size_t i = 0; i < MAX_PENDING; i++)
        if (states->pending[i] == length_of(states)) keep_current(states);
}

void pippin_recurrent_keep(pippin_recurrent *states, size_t length) {
    if (length == length_of(states)) keep_current(states);
    if (length <= length_of(states)) return;
    memmove(states->pending + 1, states->pending, (MAX_PENDING - 1) * sizeof *states->pending);
    states->pending[0] = length;
}

size_t pippin_recurrent_room(const pippin_recurrent *states) {
    size_t room = SIZE_MAX;
    for (size_t i = 0; i < MAX_PENDING; i++)
        if (states->pending[i] > length_of(states)) room = pippin_min(room, states->pending[i] - length_of(states));
    return room;
}

static bool is_live(const pippin_recurrent *states, size_t index) {
    return index == states->current || states->copies[index].kept;
}

static size_t longest_within(const pippin_recurrent *states, size_t length) {
    size_t best = EMPTY;
    for (size_t i = 0; i < COPIES; i++)
        if (is_live(states, i) && states->copies[i].length <= length &&
            states->copies[i].length > states->copies[best].length)
            best = i;
    return best;
}

size_t pippin_recurrent_reachable(const pippin_recurrent *states, size_t length) {
    return states->copies[longest_within(states, length)].length;
}

size_t pippin_recurrent_rewind(pippin_recurrent *states, size_t length) {
    states->current = longest_within(states, length);
    for (size_t i = 0; i < COPIES; i++)
        if (states->copies[i].length > length_of(states)) states->copies[i].kept = 0;
    if (states->copies[states->current].kept) keep_current(states);
    memset(states->pending, 0, sizeof states->pending);
    return length_of(states);
}

void pippin_recurrent_fork(pippin_recurrent *to, const pippin_recurrent *from) {
    for (size_t i = EMPTY + 1; i < COPIES; i++) {
        to->copies[i].length = from->copies[i].length;
        to->copies[i].kept = from->copies[i].kept;
        if (is_live(from, i)) memcpy(to->copies[i].data, from->copies[i].data, from->bytes);
    }
    to->current = from->current;
    to->clock = from->clock;
    memset(to->pending, 0, sizeof to->pending);
}
