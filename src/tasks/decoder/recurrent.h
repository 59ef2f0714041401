/* The states of a sequence's recurrent layers. A function takes each as an input, `name`, and gives it back as an
 * output, `new_name`.
 *
 * A call reads one copy of them and writes another, so nothing is copied per token, and the copy before a call is still
 * there to go back to. Keeping a copy for later only means not writing over it. */
#ifndef PIPPIN_TASKS_DECODER_RECURRENT_H
#define PIPPIN_TASKS_DECODER_RECURRENT_H

#include "tasks/decoder/decoder.h"

enum { PIPPIN_RECURRENT_COPIES = PIPPIN_DECODER_KEPT_STATES + 2 }; /* Two are for the call under way. */

typedef struct pippin_recurrent pippin_recurrent;

/* How many of the function's inputs are such states. `bytes` gets the size of one copy of them all. */
size_t pippin_recurrent_count(const pippin_function *function, size_t *bytes);
/* Whether each comes straight from an op that can replay, as it does once the function has been fused. */
bool pippin_recurrent_replays(const pippin_function *function);

/* `*out` is NULL for a function without any. Memory costs nothing until a copy is first written. */
pippin_status pippin_recurrent_create(const pippin_function *function, pippin_recurrent **out, pippin_error *err);
void pippin_recurrent_destroy(pippin_recurrent *states); /* Accepts NULL. */

/* Points the frame at the current copy and a free one. After the call, `advance` makes that one current. */
void pippin_recurrent_bind(pippin_recurrent *states, pippin_frame *frame);
void pippin_recurrent_advance(pippin_recurrent *states, size_t count);

/* Keeps the copy of that length, now or when a call ends there. The least recently used one makes way. */
void pippin_recurrent_keep(pippin_recurrent *states, size_t length);
/* The tokens up to the next length that is to be kept; SIZE_MAX when there is none. */
size_t pippin_recurrent_room(const pippin_recurrent *states);
/* The length of the longest copy that has at most `length` tokens. */
size_t pippin_recurrent_reachable(const pippin_recurrent *states, size_t length);
/* Makes that copy current, and forgets the longer ones and what was still to be kept. Returns its length. */
size_t pippin_recurrent_rewind(pippin_recurrent *states, size_t length);
void pippin_recurrent_fork(pippin_recurrent *to, const pippin_recurrent *from);

#endif
