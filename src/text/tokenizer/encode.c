#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

/* Normalisation can grow a text elevenfold, and positions in a piece have 32 bits. */
enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const pippin_tokenizer *tokenizer;
    bool parse_special;
    pippin_buffer *ids;
    pippin_split_run split;
    pippin_buffer normalized, normalized_ranges, merge_scratch;
} encoder;

/* A text with its plain ranges, which are used up from the front as the text is read. */
typedef struct {
    const char *text;
    const pippin_text_range *plain;
    size_t plain_count;
} marked_text;

static bool overlaps_plain(marked_text *source, size_t begin, size_t end) {
    while (source->plain_count && (source->plain->end <= begin || source->plain->begin >= source->plain->end))
        source->plain++, source->plain_count--;
    return source->plain_count && source->plain->begin < end;
}

typedef pippin_status span_encoder(encoder *e, marked_text *source, size_t begin, size_t end, pippin_error *err);

/* Encodes the added tokens of `set` in a span, and hands what lies between them to `encode_rest`. */
static pippin_status encode_around(encoder *e, const pippin_added_set *set, marked_text *source, size_t begin,
                                   size_t end, span_encoder *encode_rest, pippin_error *err) {
    marked_text ahead = *source;
    const char *text = source->text + begin;
    size_t size = end - begin, done = 0;
    pippin_text_range match;
    const pippin_added_token *token;
    for (size_t from = 0; (token = pippin_added_find(set, text, size, from, &match));) {
        from = match.end;
        if (token->special && (!e->parse_special || overlaps_plain(&ahead, begin + match.begin, begin + match.end)))
            continue;
        if (!pippin_added_claim(token, text, size, done, &match)) continue;
        if (done < match.begin) PIPPIN_TRY(encode_rest(e, source, begin + done, begin + match.begin, err));
        pippin_buffer_add(e->ids, &token->id, sizeof token->id);
        done = match.end;
    }
    return done < size ? encode_rest(e, source, begin + done, end, err) : PIPPIN_OK;
}

static pippin_status encode_piece(void *context, const char *piece, size_t size, pippin_error *err) {
    encoder *e = context;
    pippin_bpe_encode(&e->tokenizer->bpe, piece, size, &e->merge_scratch, e->ids);
    return pippin_buffer_status(e->ids, err);
}

static pippin_status encode_ordinary(encoder *e, marked_text *source, size_t begin, size_t end, pippin_error *err) {
    return pippin_split(&e->split, source->text + begin, end - begin, err);
}

/* Normalises from `*done` to the first character boundary at or after `until`, but not past `end`. */
static size_t normalize_until(encoder *e, const char *text, size_t *done, size_t until, size_t end) {
    until = pippin_min(pippin_max(until, *done), end);
    while (until < end && (text[until] & 0xc0) == 0x80) until++;
    pippin_normalize(&e->tokenizer->normalizer, text + *done, until - *done, &e->normalized);
    *done = until;
    return e->normalized.size;
}

static pippin_status encode_normalized(encoder *e, marked_text *source, size_t begin, size_t end, pippin_error *err) {
    const pippin_added_set *set = &e->tokenizer->added.normalized;
    bool has_plain = overlaps_plain(source, begin, end);
    if (!e->tokenizer->normalizer.active) return encode_around(e, set, source, begin, end, encode_ordinary, err);
    pippin_buffer_truncate(&e->normalized, 0);
    pippin_buffer_truncate(&e->normalized_ranges, 0);
    /* Only special tokens that are looked for after normalisation need the ranges carried through it. */
    for (size_t i = 0; has_plain && set->has_special && i < source->plain_count && source->plain[i].begin < end; i++) {
        pippin_text_range moved;
        moved.begin = normalize_until(e, source->text, &begin, source->plain[i].begin, end);
        moved.end = normalize_until(e, source->text, &begin, source->plain[i].end, end);
        pippin_buffer_add(&e->normalized_ranges, &moved, sizeof moved);
    }
    normalize_until(e, source->text, &begin, end, end);
    if (e->normalized.failed || e->normalized_ranges.failed) return pippin_fail_nomem(err);
    marked_text normal = {e->normalized.data, (const pippin_text_range *)e->normalized_ranges.data,
                          e->normalized_ranges.size / sizeof(pippin_text_range)};
    return encode_around(e, set, &normal, 0, e->normalized.size, encode_ordinary, err);
}

pippin_status pippin_tokenizer_append(const pippin_tokenizer *tokenizer, const char *text, size_t size, unsigned flags,
                                      const pippin_text_range *plain, size_t plain_count, pippin_buffer *ids,
                                      pippin_error *err) {
    if (flags & ~(unsigned)(PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown encoding flags %#x", flags);
    if (size > MAX_TEXT_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the text has %zu bytes; the limit is %d", size, MAX_TEXT_BYTES);
    size_t valid = pippin_utf8_valid_prefix(text, size), size_before = ids->size;
    if (valid < size) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text is not valid UTF-8 at byte %zu", valid);

    encoder e = {.tokenizer = tokenizer, .parse_special = flags & PIPPIN_ENCODE_PARSE_SPECIAL, .ids = ids};
    e.split = (pippin_split_run){.splitter = &tokenizer->splitter, .emit = encode_piece, .context = &e};
    marked_text source = {text, plain, plain_count};
    bool wrap = flags & PIPPIN_ENCODE_ADD_SPECIAL;
    if (wrap) pippin_buffer_add(ids, tokenizer->opening_ids.data, tokenizer->opening_ids.size);
    pippin_status status = pippin_searcher_init(&e.split.searcher, size, err);
    if (status == PIPPIN_OK && size)
        status = encode_around(&e, &tokenizer->added.raw, &source, 0, size, encode_normalized, err);
    if (wrap) pippin_buffer_add(ids, tokenizer->closing_ids.data, tokenizer->closing_ids.size);
    if (status == PIPPIN_OK) status = pippin_buffer_status(ids, err);
    if (status != PIPPIN_OK) pippin_buffer_truncate(ids, size_before);
    pippin_searcher_free(&e.split.searcher);
    pippin_buffer_free(&e.split.spaced);
    pippin_buffer_free(&e.normalized);
    pippin_buffer_free(&e.normalized_ranges);
    pippin_buffer_free(&e.merge_scratch);
    return status;
}

pippin_status pippin_tokenizer_encode(const pippin_tokenizer *tokenizer, const char *text, size_t size, unsigned flags,
                                      int32_t **ids, size_t *count, pippin_error *err) {
    pippin_buffer out = {0};
    char *data = NULL;
    pippin_status status = pippin_tokenizer_append(tokenizer, text, size, flags, NULL, 0, &out, err);
    size_t bytes = out.size;
    if (status == PIPPIN_OK) status = pippin_buffer_take(&out, &data, err);
    pippin_buffer_free(&out);
    *ids = (int32_t *)data;
    *count = data ? bytes / sizeof **ids : 0;
    return status;
}
