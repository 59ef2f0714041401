/* Python's pickles, as data. Nothing is imported or called: a call is only recorded, with its arguments. */
#ifndef PIPPIN_FORMATS_PICKLE_H
#define PIPPIN_FORMATS_PICKLE_H

#include "base/arena.h"
#include "base/bytes.h"

enum { PIPPIN_PICKLE_MAX_OPCODES = 1 << 22 };

typedef enum {
    PIPPIN_PICKLE_NONE,
    PIPPIN_PICKLE_INTEGER, /* Also a bool. */
    PIPPIN_PICKLE_STRING,
    PIPPIN_PICKLE_TUPLE,
    PIPPIN_PICKLE_LIST,
    PIPPIN_PICKLE_DICT,      /* Also an OrderedDict, less its attributes. Keys and values alternate in `items`. */
    PIPPIN_PICKLE_GLOBAL,    /* `text` is "module.name". */
    PIPPIN_PICKLE_CALL,      /* Of the global `text`, with `items` as arguments. */
    PIPPIN_PICKLE_PERSISTENT /* Something stored elsewhere, which the tuple `items` identifies. */
} pippin_pickle_kind;

/* Objects may be shared, and may contain themselves. */
typedef struct pippin_pickle {
    pippin_pickle_kind kind;
    int64_t integer;
    const char *text;
    struct pippin_pickle **items;
    size_t count, capacity;
} pippin_pickle;

/* Takes one pickle from the front of `input`. The result lives in `arena`. A global that `allows` does not know is
 * refused, and so is any opcode that the kinds above do not need. */
pippin_status pippin_pickle_read(pippin_arena *arena, pippin_bytes *input, bool (*allows)(const char *global),
                                 const pippin_pickle **out, pippin_error *err);

/* NULL unless `object` has an item of that kind there. Accepts NULL. */
const pippin_pickle *pippin_pickle_item(const pippin_pickle *object, size_t index, pippin_pickle_kind kind);

#endif
