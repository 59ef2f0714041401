#include "text/jinja/context.h"

#include <stdarg.h>
#include <stdio.h>

pippin_status pippin_jinja_protect(jinja_context *c, void (*work)(jinja_context *, void *), void *data) {
    if (!setjmp(c->on_failure)) work(c, data);
    pippin_buffer_free(&c->scratch);
    return c->status;
}

void pippin_jinja_throw(jinja_context *c, pippin_status status, const char *format, ...) {
    pippin_error cause;
    va_list args;
    va_start(args, format);
    vsnprintf(cause.message, sizeof cause.message, format, args);
    va_end(args);
    c->status = pippin_fail(c->err, status, "line %d: %s", c->line, cause.message);
    longjmp(c->on_failure, 1);
}

void pippin_jinja_unsupported(jinja_context *c, const char *what) {
    pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "%s is not supported", what);
}

void *pippin_jinja_alloc(jinja_context *c, size_t count, size_t size) {
    if (count > PIPPIN_JINJA_MAX_MEMORY || c->arena->total + count * size > PIPPIN_JINJA_MAX_MEMORY)
        pippin_jinja_throw(c, PIPPIN_ERR_LIMIT, "the template needs more than %d MiB of memory",
                           PIPPIN_JINJA_MAX_MEMORY >> 20);
    void *memory = pippin_arena_alloc(c->arena, count, size);
    if (!memory) pippin_jinja_throw(c, PIPPIN_ERR_NOMEM, "out of memory");
    return memory;
}

void *pippin_jinja_grow(jinja_context *c, void *items, size_t count, size_t *capacity, size_t size) {
    if (items && count < *capacity) return items;
    *capacity = pippin_max(count * 2, 2);
    void *larger = pippin_jinja_alloc(c, *capacity, size);
    return items ? memcpy(larger, items, count * size) : larger;
}

void pippin_jinja_spend(jinja_context *c, size_t steps) {
    c->steps += steps;
    if (c->steps > PIPPIN_JINJA_MAX_STEPS)
        pippin_jinja_throw(c, PIPPIN_ERR_LIMIT, "the template takes more than %d steps", PIPPIN_JINJA_MAX_STEPS);
}

void pippin_jinja_enter(jinja_context *c) {
    if (++c->depth > PIPPIN_JINJA_MAX_DEPTH)
        pippin_jinja_throw(c, PIPPIN_ERR_LIMIT, "the template is nested more than %d levels deep",
                           PIPPIN_JINJA_MAX_DEPTH);
    pippin_jinja_spend(c, 1);
}
