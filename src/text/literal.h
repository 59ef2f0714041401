/* Reading text that may be unfinished: fixed words, and values as JSON, Python or a tool format spells them. */
#ifndef PIPPIN_TEXT_LITERAL_H
#define PIPPIN_TEXT_LITERAL_H

#include "base/json.h"

typedef enum { PIPPIN_SCAN_WRONG, PIPPIN_SCAN_SHORT /* More text will tell. */, PIPPIN_SCAN_FOUND } pippin_scan;

/* Returns from the calling function unless `call` found what it looked for. */
#define PIPPIN_SCAN(call)                                                                                              \
    do {                                                                                                               \
        pippin_scan scan_result = (call);                                                                              \
        if (scan_result != PIPPIN_SCAN_FOUND) return scan_result;                                                      \
    } while (0)

/* Each function moves `at` past what it finds. */
typedef struct {
    const char *at, *end;
} pippin_scanner;

static inline bool pippin_is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t'; }
void pippin_scan_blanks(pippin_scanner *text);
/* Exactly `word`. Otherwise `at` stays. */
pippin_scan pippin_scan_word(pippin_scanner *text, const char *word);
/* Up to and including the first `mark`. `*before` is what precedes it. */
pippin_scan pippin_scan_until(pippin_scanner *text, const char *mark, pippin_scanner *before);
/* Writes one value as JSON. `quote` is NULL, or a mark around strings that have no escapes. A number is found only once
 * something follows it. Running out of memory shows in the writer's buffer. */
pippin_scan pippin_scan_value(pippin_scanner *text, const char *quote, pippin_json_writer *json);

#endif
