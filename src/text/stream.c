#include "text/stream.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/utf8.h"
#include "text/literal.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* Whether `byte` can follow the start of a character. */
static bool continues(const pippin_detokenizer *stream, uint8_t byte) {
    uint8_t lead = stream->held_size == 1 ? (uint8_t)stream->held[0] : 0;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return byte >= low && byte <= high;
}

static void end_character(pippin_detokenizer *stream, pippin_buffer *out) {
    if (stream->held_size) pippin_buffer_add_text(out, REPLACEMENT);
    stream->held_size = 0;
}

void pippin_detokenizer_push_bytes(pippin_detokenizer *stream, const char *bytes, size_t size, pippin_buffer *out) {
    for (size_t at = 0; at < size;) {
        if (!stream->held_size) {
            size_t valid = pippin_utf8_valid_prefix(bytes + at, size - at);
            pippin_buffer_add(out, bytes + at, valid);
            at += valid;
            if (at == size) break;
            uint8_t lead = (uint8_t)bytes[at++];
            if (lead >= 0xc2 && lead <= 0xf4)
                stream->held[stream->held_size++] = (char)lead;
            else
                pippin_buffer_add_text(out, REPLACEMENT);
        } else if (continues(stream, (uint8_t)bytes[at])) {
            uint32_t code;
            stream->held[stream->held_size++] = bytes[at++];
            if (!pippin_utf8_decode(stream->held, stream->held_size, &code)) continue;
            pippin_buffer_add(out, stream->held, stream->held_size);
            stream->held_size = 0;
        } else {
            end_character(stream, out);
        }
    }
}

static void add_text(pippin_detokenizer *stream, const char *bytes, size_t size, pippin_buffer *out) {
    char stripped;
    if (!stream->inside_text) {
        size_t most = pippin_tokenizer_stripped(stream->tokenizer, &stripped);
        while (size && stream->stripped < most && *bytes == stripped) stream->stripped++, bytes++, size--;
        stream->inside_text = size;
    }
    pippin_detokenizer_push_bytes(stream, bytes, size, out);
}

static void end_fallback(pippin_detokenizer *stream, pippin_buffer *out) {
    size_t size = stream->fallback.size;
    out->failed |= stream->fallback.failed;
    if (!size) return;
    if (pippin_utf8_valid_prefix(stream->fallback.data, size) == size)
        add_text(stream, stream->fallback.data, size, out);
    else
        while (size--) add_text(stream, REPLACEMENT, strlen(REPLACEMENT), out);
    pippin_buffer_truncate(&stream->fallback, 0);
}

void pippin_detokenizer_push(pippin_detokenizer *stream, int32_t id, pippin_buffer *out) {
    if (stream->skip_special && pippin_tokenizer_is_special(stream->tokenizer, id)) return;
    pippin_token_text text =
        pippin_tokenizer_token_text(stream->tokenizer, id, !stream->inside_text && !stream->had_token);
    if (!text.bytes) return;
    stream->had_token = true;
    if (text.is_fallback) {
        pippin_buffer_add_byte(&stream->fallback, *text.bytes);
    } else {
        end_fallback(stream, out);
        add_text(stream, text.bytes, text.size, out);
    }
}

void pippin_detokenizer_finish(pippin_detokenizer *stream, pippin_buffer *out) {
    end_fallback(stream, out);
    end_character(stream, out);
}

void pippin_detokenizer_free(pippin_detokenizer *stream) { pippin_buffer_free(&stream->fallback); }

/* Moves the first `size` bytes of `held` to `out`. */
static void release(pippin_buffer *held, size_t size, pippin_buffer *out) {
    out->failed |= held->failed;
    if (!size || held->failed) return;
    pippin_buffer_add(out, held->data, size);
    memmove(held->data, held->data + size, held->size - size);
    pippin_buffer_truncate(held, held->size - size);
}

/* A Knuth-Morris-Pratt matcher, so that no byte is looked at again. */
typedef struct pippin_stop {
    uint32_t *border; /* For each prefix, the longest shorter one that also ends it. Its block holds `text` too. */
    const char *text;
    size_t size, matched;
} stop_string;

static size_t advance(const stop_string *stop, size_t matched, char byte) {
    while (matched && (matched == stop->size || stop->text[matched] != byte)) matched = stop->border[matched - 1];
    return matched + (stop->text[matched] == byte);
}

static pippin_status add_stop(pippin_stop_filter *filter, const char *text, pippin_error *err) {
    size_t size = strlen(text);
    if (!size) return PIPPIN_OK;
    if (size > PIPPIN_MAX_STOP_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a stop string has %zu bytes; the limit is %d", size,
                           PIPPIN_MAX_STOP_BYTES);
    if (pippin_utf8_valid_prefix(text, size) != size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a stop string is not valid UTF-8");
    uint32_t *border = calloc(size * (sizeof *border + 1) + 1, 1);
    if (!border) return pippin_fail_nomem(err);
    stop_string *stop = &filter->stops[filter->count++];
    *stop = (stop_string){.border = border, .text = memcpy(border + size, text, size + 1), .size = size};
    for (size_t i = 1; i < size; i++) border[i] = (uint32_t)advance(stop, border[i - 1], text[i]);
    return PIPPIN_OK;
}

pippin_status pippin_stop_filter_init(pippin_stop_filter *filter, const char *const *stops, size_t count,
                                      pippin_error *err) {
    *filter = (pippin_stop_filter){0};
    if (count > PIPPIN_MAX_STOP_STRINGS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu stop strings; the limit is %d", count, PIPPIN_MAX_STOP_STRINGS);
    if (!count) return PIPPIN_OK;
    filter->stops = calloc(count, sizeof *filter->stops);
    if (!filter->stops) return pippin_fail_nomem(err);
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) status = add_stop(filter, stops[i], err);
    if (status != PIPPIN_OK) pippin_stop_filter_free(filter);
    return status;
}

/* Sends the text before `safe`, the first place where a stop string may still start. */
static bool send_before(pippin_stop_filter *filter, size_t safe, pippin_buffer *out) {
    filter->stopped = filter->matched && filter->cut <= safe;
    size_t end = filter->stopped ? filter->cut : safe;
    release(&filter->held, end - filter->sent, out);
    filter->sent = end;
    return filter->stopped;
}

bool pippin_stop_filter_push(pippin_stop_filter *filter, const char *text, size_t size, pippin_buffer *out) {
    if (filter->stopped) return true;
    size_t longest = 0;
    for (size_t which = 0; which < filter->count; which++) {
        stop_string *stop = &filter->stops[which];
        for (size_t i = 0; i < size; i++) {
            stop->matched = advance(stop, stop->matched, text[i]);
            if (stop->matched < stop->size) continue;
            size_t start = filter->seen + i + 1 - stop->size;
            if (!filter->matched || start < filter->cut) filter->cut = start, filter->match = stop->text;
            filter->matched = true;
        }
        longest = pippin_max(longest, stop->matched);
    }
    pippin_buffer_add(&filter->held, text, size);
    filter->seen += size;
    return send_before(filter, filter->seen - longest, out);
}

bool pippin_stop_filter_finish(pippin_stop_filter *filter, pippin_buffer *out) {
    return filter->stopped || send_before(filter, filter->seen, out);
}

bool pippin_stop_filter_would_match(const pippin_stop_filter *filter, const char *text, size_t size) {
    for (size_t which = 0; which < filter->count; which++) {
        const stop_string *stop = &filter->stops[which];
        for (size_t i = 0, matched = stop->matched; i < size; i++)
            if ((matched = advance(stop, matched, text[i])) == stop->size) return true;
    }
    return false;
}

void pippin_stop_filter_free(pippin_stop_filter *filter) {
    for (size_t i = 0; i < filter->count; i++) free(filter->stops[i].border);
    free(filter->stops);
    pippin_buffer_free(&filter->held);
    *filter = (pippin_stop_filter){0};
}

enum { UNDECIDED, BEFORE_REASONING, REASONING, BEFORE_CONTENT, CONTENT };
static const char open_tag[] = "<think>", close_tag[] = "</think>";

void pippin_reasoning_splitter_init(pippin_reasoning_splitter *splitter, const char *prompt, size_t size) {
    size_t tag_size = strlen(open_tag);
    while (prompt && size && pippin_is_blank(prompt[size - 1])) size--;
    bool opened = prompt && size >= tag_size && !memcmp(prompt + size - tag_size, open_tag, tag_size);
    *splitter =
        (pippin_reasoning_splitter){.phase = opened ? BEFORE_REASONING : UNDECIDED, .token_at = {SIZE_MAX, SIZE_MAX}};
}

bool pippin_reasoning_splitter_is_open(const pippin_reasoning_splitter *splitter) {
    return splitter->phase == BEFORE_REASONING || splitter->phase == REASONING;
}

static void enter(pippin_reasoning_splitter *splitter, int phase) {
    pippin_buffer_truncate(&splitter->held, 0);
    splitter->tag_size = 0;
    splitter->phase = phase;
}

/* Holds `byte` if it continues `tag`, or is `padding` before it. A whole tag leads to the phase `next`. */
static bool hold(pippin_reasoning_splitter *splitter, char byte, const char *tag, bool padding, int next) {
    bool closing = tag == close_tag;
    bool counts = !splitter->has_token[closing] || splitter->token_at[closing] == splitter->seen - splitter->tag_size;
    if (counts && byte == tag[splitter->tag_size])
        splitter->tag_size++;
    else if (splitter->tag_size || !padding)
        return false;
    pippin_buffer_add_byte(&splitter->held, byte);
    if (!tag[splitter->tag_size]) enter(splitter, next);
    return true;
}

/* Returns false when the byte is to be looked at again, in the state that it has led to. */
static bool take_byte(pippin_reasoning_splitter *splitter, char byte, pippin_buffer *reasoning,
                      pippin_buffer *content) {
    if (splitter->phase == UNDECIDED) {
        if (hold(splitter, byte, open_tag, pippin_is_blank(byte), BEFORE_REASONING)) return true;
        release(&splitter->held, splitter->held.size, content);
        enter(splitter, CONTENT);
    } else if (splitter->phase == REASONING) {
        if (hold(splitter, byte, close_tag, byte == '\n', BEFORE_CONTENT)) return true;
        bool tag_broke_off = splitter->tag_size != 0;
        release(&splitter->held, splitter->held.size, reasoning);
        splitter->tag_size = 0;
        if (tag_broke_off) return false;
        pippin_buffer_add_byte(reasoning, byte);
        return true;
    } else if (byte == '\n') {
        return true;
    } else {
        enter(splitter, splitter->phase == BEFORE_REASONING ? REASONING : CONTENT);
    }
    return false;
}

void pippin_reasoning_splitter_push(pippin_reasoning_splitter *splitter, const char *text, size_t size,
                                    pippin_buffer *reasoning, pippin_buffer *content) {
    size_t at = 0;
    while (at < size && splitter->phase != CONTENT) {
        bool taken = take_byte(splitter, text[at], reasoning, content);
        at += taken;
        splitter->seen += taken;
    }
    if (at < size) pippin_buffer_add(content, text + at, size - at);
}

void pippin_reasoning_splitter_finish(pippin_reasoning_splitter *splitter, pippin_buffer *reasoning,
                                      pippin_buffer *content) {
    release(&splitter->held, splitter->held.size, splitter->phase == REASONING ? reasoning : content);
    enter(splitter, CONTENT);
}

void pippin_reasoning_splitter_free(pippin_reasoning_splitter *splitter) { pippin_buffer_free(&splitter->held); }
