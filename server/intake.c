#include "intake.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "base/bytes.h"
#include "base/memory.h"

enum { MAX_HELD_BODIES = 32, LARGE_BODY = 256 << 10 };

void server_intake_open(server_intake *intake, const server_catalog *catalog, size_t max_body) {
    intake->catalog = catalog;
    intake->max_body = max_body;
    intake->max_held =
        pippin_max(max_body, pippin_min(MAX_HELD_BODIES * max_body, pippin_container_memory_left() / 16));
}

bool server_intake_check_size(const server_intake *intake, uint64_t size, server_refusal *refusal) {
    return size <= intake->max_body ||
           server_refuse(refusal, 413, "request_too_large", NULL, "the body is larger than the limit of %zu bytes",
                         intake->max_body);
}

/* Counts the body as `size` bytes from now on. */
static bool hold(server_intake *intake, server_body *body, size_t size, server_refusal *refusal) {
    size_t before = body->held;
    body->held = size > SERVER_SMALL_BODY ? size : 0;
    size_t total = intake->held += body->held - before;
    return body->held <= before || total <= intake->max_held ||
           server_refuse(refusal, 503, "overloaded", NULL, "too many large requests are under way; try again shortly");
}

void server_intake_release(server_intake *intake, server_body *body) {
    pippin_buffer_free(&body->bytes);
    hold(intake, body, 0, NULL);
}

bool server_intake_receive(server_intake *intake, server_body *body, const char *data, size_t size,
                           server_refusal *refusal) {
    size_t total = body->bytes.size + size;
    if (!server_intake_check_size(intake, total, refusal) || !hold(intake, body, total, refusal)) return false;
    pippin_buffer_add(&body->bytes, data, size);
    return !body->bytes.failed || server_refuse_nomem(refusal);
}

/* In one pass, which needs no window besides the result. Frames need not state their size, so the room is doubled. */
static bool decompress(server_intake *intake, server_body *body, server_refusal *refusal) {
    pippin_buffer plain = {0};
    size_t size, room = SERVER_SMALL_BODY / 2;
    do {
        room = pippin_min(2 * room, intake->max_body);
        pippin_buffer_free(&plain);
        if (!hold(intake, body, pippin_max(room, body->bytes.size), refusal)) return false;
        if (!pippin_buffer_extend(&plain, room)) return server_refuse_nomem(refusal);
        size = ZSTD_decompress(plain.data, room, body->bytes.data, body->bytes.size);
    } while (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall && room < intake->max_body);
    pippin_buffer_free(&body->bytes);
    body->bytes = plain;
    if (ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall)
        return server_intake_check_size(intake, UINT64_MAX, refusal);
    if (ZSTD_isError(size))
        return server_refuse(refusal, 400, "invalid_encoding", NULL, "the body is not valid zstd: %s",
                             ZSTD_getErrorName(size));
    pippin_buffer_truncate(&body->bytes, size);
    return true;
}

bool server_intake_read(server_intake *intake, server_body *body, server_task_kind kind, server_task_request *out,
                        server_refusal *refusal) {
    bool good = !body->zstd || decompress(intake, body, refusal), large = body->bytes.size > LARGE_BODY;
    if (good) {
        if (large) pthread_mutex_lock(&intake->reading);
        good = server_task_request_read(intake->catalog, kind, pippin_buffer_text(&body->bytes), body->bytes.size, out,
                                        refusal);
        if (large) pthread_mutex_unlock(&intake->reading);
    }
    pippin_buffer_free(&body->bytes);
    hold(intake, body, good ? out->body_size : 0, refusal);
    return good;
}
