/* The model card: README.md for the Hugging Face hub. */
#ifndef PIPPIN_TASKS_CONVERT_CARD_H
#define PIPPIN_TASKS_CONVERT_CARD_H

#include "base/json.h"

#define PIPPIN_CARD_NAME "README.md"

/* In a card's front matter and in a report's "source" alike. NULL ends them. */
extern const char *const pippin_license_keys[];

/* The examples that can drive a model, as flags. */
enum { PIPPIN_EXAMPLE_CHAT = 1, PIPPIN_EXAMPLE_DECIDE = 2 };
unsigned pippin_report_examples(const pippin_json *report);

/* The name of its package or bundle, or of the target for parts. Perhaps empty. */
const char *pippin_report_model(const pippin_json *report);
/* An array of at least one object: a report describes one package itself, or lists several. */
pippin_json pippin_report_packages(const pippin_json *report);

/* Writes the card of a folder from its export reports and nothing else, each figure as its report spells it. There is
 * at least one report, and any member of it may be missing. Running out of memory shows in `out`. */
void pippin_card_write(const pippin_json *reports, size_t count, pippin_buffer *out);

#endif
