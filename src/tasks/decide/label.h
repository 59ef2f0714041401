/* Which option a label means, and what an option is called. Options are numbered as in the question; for yes/no, 0 is
 * no. */
#ifndef PIPPIN_TASKS_DECIDE_LABEL_H
#define PIPPIN_TASKS_DECIDE_LABEL_H

#include "tasks/decide/request.h"

enum { PIPPIN_NO_OPTION = -1 };

/* Such as 2, -1, or the 2.0 of a data frame. */
bool pippin_label_number(const char *label, long *out);
/* Of true, yes, y and 1, or their opposites, in either case. */
int pippin_label_truth(const char *label);
/* A key in either case, a truth, or a level's number. A table's cell may also be a level's text, and where those are
 * numbers themselves it can be nothing else. The question need not be valid. */
int pippin_label_option(const pippin_json *question, const char *label, bool is_cell);

/* That number, for one of a valid question's options. */
size_t pippin_option_number(const pippin_question *question, size_t option);
/* What people call the option of that number: its key, true or false, or a level's text. NULL when out of memory. */
const char *pippin_option_label(pippin_arena *arena, const pippin_json *question, size_t number);
/* For an encoder: "card_arrival" and "cardArrival" are read as words, then comes any description. Only a choice's keys
 * are names. */
void pippin_option_words(pippin_buffer *out, const pippin_question *question, const pippin_option *option);

#endif
