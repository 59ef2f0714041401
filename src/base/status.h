/* Failing with a message. */
#ifndef PIPPIN_BASE_STATUS_H
#define PIPPIN_BASE_STATUS_H

#include "pippin/core.h"

#define PIPPIN_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define PIPPIN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function when `call` fails. */
#define PIPPIN_TRY(call)                                                                                               \
    do {                                                                                                               \
        pippin_status try_status = (call);                                                                             \
        if (try_status != PIPPIN_OK) return try_status;                                                                \
    } while (0)

/* Both accept a NULL `err`. */
PIPPIN_PRINTF(2) void pippin_error_set(pippin_error *err, const char *format, ...);
PIPPIN_PRINTF(2) void pippin_error_prepend(pippin_error *err, const char *format, ...); /* "<context>: <message>" */

/* These evaluate to `status`. They are macros so that the analyser sees that. */
#define pippin_fail(err, status, ...) (pippin_error_set((err), __VA_ARGS__), (status))
#define pippin_error_prefix(err, status, ...) (pippin_error_prepend((err), __VA_ARGS__), (status))
#define pippin_fail_nomem(err) pippin_fail((err), PIPPIN_ERR_NOMEM, "out of memory")

/* Copies a caller's sized options struct over `defaults`, leaving fields that the caller's header lacked alone. */
pippin_status pippin_options_merge(void *defaults, size_t size, const void *given, pippin_error *err);

#endif
