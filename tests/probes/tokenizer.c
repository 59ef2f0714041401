/* probe_tokenizer TOKENIZER REQUESTS: prints a line for each object in the JSON list REQUESTS.
 *   {"text": ..., "flags": N, "plain": [begin, end, ...]} gives ids; {"ids": [...], "flags": N} gives text.
 * With "room": N, too long a text gives null. The work is done on a small stack. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer.h"

enum { STACK_BYTES = 96 << 10 };

typedef struct {
    char **paths;
    pippin_tokenizer *tokenizer;
    pippin_arena arena;
    pippin_buffer ids, line;
    pippin_status status;
    pippin_error err;
} probe;

static int64_t integer(const pippin_json *value) {
    int64_t result = 0;
    pippin_json_int(value, &result);
    return result;
}

static pippin_status encode(probe *p, const pippin_json *request, unsigned flags, pippin_json_writer *writer) {
    const pippin_json *text = pippin_json_get(request, "text"), *edges = pippin_json_get(request, "plain");
    size_t count = edges ? edges->count / 2 : 0;
    pippin_text_range *plain = pippin_arena_new(&p->arena, pippin_text_range, count);
    if (!plain) return pippin_fail_nomem(&p->err);
    for (size_t i = 0; i < count; i++)
        plain[i] = (pippin_text_range){(size_t)integer(&edges->items[2 * i]), (size_t)integer(&edges->items[2 * i + 1]),
                                       PIPPIN_FROM_AUTHOR};
    pippin_encode_rules rules = {flags, plain, count, (size_t)integer(pippin_json_get(request, "room"))};
    pippin_status status = pippin_tokenizer_append(p->tokenizer, text->text, text->count, rules, &p->ids, &p->err);
    if (status == PIPPIN_ERR_LIMIT && rules.room) {
        pippin_json_put_null(writer, NULL);
        return PIPPIN_OK;
    }
    PIPPIN_TRY(status);
    pippin_json_begin_array(writer, NULL);
    for (size_t i = 0; i < p->ids.size / sizeof(int32_t); i++)
        pippin_json_put_int(writer, NULL, ((const int32_t *)p->ids.data)[i]);
    pippin_json_end_array(writer);
    return PIPPIN_OK;
}

static pippin_status decode(probe *p, const pippin_json *ids, unsigned flags, pippin_json_writer *writer) {
    for (size_t i = 0; i < ids->count; i++)
        pippin_buffer_add(&p->ids, &(int32_t){(int32_t)integer(&ids->items[i])}, sizeof(int32_t));
    PIPPIN_TRY(pippin_buffer_status(&p->ids, &p->err));
    char *text;
    size_t size;
    PIPPIN_TRY(
        pippin_tokenizer_decode(p->tokenizer, (const int32_t *)p->ids.data, ids->count, flags, &text, &size, &p->err));
    /* The writer would mend what the decoder must. */
    bool valid = pippin_utf8_valid_prefix(text, size) == size;
    pippin_json_put_text(writer, NULL, text, size);
    free(text);
    return valid ? PIPPIN_OK : pippin_fail(&p->err, PIPPIN_ERR_FORMAT, "decoded text is not UTF-8");
}

static pippin_status answer_all(probe *p) {
    const pippin_json *requests;
    PIPPIN_TRY(pippin_tokenizer_open(p->paths[0], &p->tokenizer, &p->err));
    PIPPIN_TRY(pippin_json_read_file(&p->arena, p->paths[1], &requests, &p->err));
    for (size_t i = 0; i < requests->count; i++) {
        const pippin_json *request = &requests->items[i], *ids = pippin_json_get(request, "ids");
        unsigned flags = (unsigned)integer(pippin_json_get(request, "flags"));
        pippin_json_writer writer = {.out = &p->line};
        pippin_buffer_truncate(&p->line, 0);
        pippin_buffer_truncate(&p->ids, 0);
        PIPPIN_TRY(ids ? decode(p, ids, flags, &writer) : encode(p, request, flags, &writer));
        puts(pippin_buffer_text(&p->line));
    }
    return PIPPIN_OK;
}

static void *work(void *context) {
    probe *p = context;
    p->status = answer_all(p);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    probe p = {.paths = argv + 1};
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) ||
        pthread_attr_setstacksize(&attributes, pippin_max(STACK_BYTES, PTHREAD_STACK_MIN)) ||
        pthread_create(&thread, &attributes, work, &p) || pthread_join(thread, NULL))
        return 2;
    pthread_attr_destroy(&attributes);
    if (p.status != PIPPIN_OK) fprintf(stderr, "%s\n", p.err.message);
    pippin_tokenizer_close(p.tokenizer);
    pippin_arena_free(&p.arena);
    pippin_buffer_free(&p.ids);
    pippin_buffer_free(&p.line);
    return p.status != PIPPIN_OK;
}
