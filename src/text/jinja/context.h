/* One compilation or rendering. All its memory is in one arena, so a failure at any depth can jump straight back to
 * pippin_jinja_protect with nothing to undo, and the rest of the engine reads like the Python that it mirrors. */
#ifndef PIPPIN_TEXT_JINJA_CONTEXT_H
#define PIPPIN_TEXT_JINJA_CONTEXT_H

#include <setjmp.h>

#include "base/bytes.h"
#include "text/jinja/jinja.h"

typedef struct {
    pippin_arena *arena;
    pippin_buffer scratch; /* For functions of src/base that write to a buffer. */
    const struct tm *now;
    size_t steps;
    int depth, line;
    pippin_status status;
    pippin_error *err;
    jmp_buf on_failure;
} jinja_context;

/* Runs `work`, and returns the status that it threw, if any. */
pippin_status pippin_jinja_protect(jinja_context *c, void (*work)(jinja_context *, void *), void *data);
PIPPIN_PRINTF(3) _Noreturn void pippin_jinja_throw(jinja_context *c, pippin_status status, const char *format, ...);
/* What Python would raise: the template and its input do not suit each other. */
#define pippin_jinja_raise(c, ...) pippin_jinja_throw((c), PIPPIN_ERR_ARGUMENT, __VA_ARGS__)
_Noreturn void pippin_jinja_unsupported(jinja_context *c, const char *what);

__attribute__((returns_nonnull)) void *pippin_jinja_alloc(jinja_context *c, size_t count, size_t size);
#define pippin_jinja_new(c, type) ((type *)pippin_jinja_alloc((c), 1, sizeof(type)))
/* Returns `items`, or a larger copy, with room for one more than `count`. */
__attribute__((returns_nonnull)) void *pippin_jinja_grow(jinja_context *c, void *items, size_t count, size_t *capacity,
                                                         size_t size);

void pippin_jinja_spend(jinja_context *c, size_t steps);
void pippin_jinja_enter(jinja_context *c); /* Around every recursion. */
static inline void pippin_jinja_leave(jinja_context *c) { c->depth--; }

#endif
