#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

/* Normalisation can grow a text elevenfold, and positions in a piece have 32 bits. */
enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const pippin_tokenizer *tokenizer;
    bool parse_special, guarded;
    size_t room;
    pippin_buffer *ids;
    pippin_split_run split;
    pippin_buffer normalized, normalized_ranges, merge_scratch, merged;
} encoder;

/* A text with its plain ranges, which are used up from the front as the text is read. */
typedef struct {
    const char *text;
    const pippin_text_range *plain;
    size_t plain_count;
} marked_text;

static void skip_ranges_before(marked_text *source, size_t begin) {
    while (source->plain_count && source->plain->end <= begin) source->plain++, source->plain_count--;
}

/* The least trusted origin of the bytes from `begin` to `end`. */
static pippin_text_origin origin_of(marked_text *source, size_t begin, size_t end) {
    skip_ranges_before(source, begin);
    pippin_text_origin origin = PIPPIN_FROM_TEMPLATE;
    for (size_t i = 0; i < source->plain_count && source->plain[i].begin < end; i++)
        if (source->plain[i].begin < source->plain[i].end && source->plain[i].origin > origin)
            origin = source->plain[i].origin;
    return origin;
}

static bool may_spell(const encoder *e, int32_t id, pippin_text_origin origin) {
    const pippin_token_entry *token = &e->tokenizer->vocabulary.tokens[id];
    if (token->special) return e->parse_special && origin == PIPPIN_FROM_TEMPLATE;
    return !token->mark || origin != PIPPIN_FROM_STRANGER;
}

/* Fails if `more` ids would be far past the room. */
static pippin_status check_room(const encoder *e, size_t more, pippin_error *err) {
    if (!e->room || (e->ids->size / sizeof(int32_t) + more) / 2 <= e->room) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt has more than %zu tokens, but there is room for %zu",
                       2 * e->room, e->room);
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
        if (!may_spell(e, token->id, origin_of(&ahead, begin + match.begin, begin + match.end))) continue;
        if (!pippin_added_claim(token, text, size, done, &match)) continue;
        if (done < match.begin) PIPPIN_TRY(encode_rest(e, source, begin + done, begin + match.begin, err));
        pippin_buffer_add(e->ids, &token->id, sizeof token->id);
        PIPPIN_TRY(check_room(e, 0, err));
        done = match.end;
    }
    return done < size ? encode_rest(e, source, begin + done, end, err) : PIPPIN_OK;
}

/* A mark that is also in the vocabulary can come out of merging. Its bytes take its place. */
static void add_unmarked(encoder *e, int32_t id) {
    const pippin_bpe *bpe = &e->tokenizer->bpe;
    const pippin_token_entry *token = &bpe->vocabulary->tokens[id];
    if (id == bpe->unknown_id || may_spell(e, id, PIPPIN_FROM_STRANGER)) {
        pippin_buffer_add(e->ids, &id, sizeof id);
        return;
    }
    for (size_t i = 0; i < token->size; i++) {
        int32_t single = bpe->byte_ids[(uint8_t)bpe->vocabulary->bytes.data[token->offset + i]];
        if (single >= 0) pippin_buffer_add(e->ids, &single, sizeof single);
    }
}

static pippin_status encode_piece(void *context, const char *piece, size_t size, pippin_error *err) {
    encoder *e = context;
    const pippin_bpe *bpe = &e->tokenizer->bpe;
    /* Merging takes 36 bytes for each of the piece's, so a long one is measured first. */
    PIPPIN_TRY(check_room(e, e->room && size > e->room ? pippin_bpe_fewest_ids(bpe, piece, size) : 0, err));
    pippin_buffer_truncate(&e->merged, 0);
    pippin_bpe_encode(bpe, piece, size, &e->merge_scratch, e->guarded ? &e->merged : e->ids);
    for (size_t i = 0; i < e->merged.size / sizeof(int32_t); i++) add_unmarked(e, ((const int32_t *)e->merged.data)[i]);
    PIPPIN_TRY(pippin_buffer_status(&e->merged, err));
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
    skip_ranges_before(source, begin);
    if (!e->tokenizer->normalizer.active) return encode_around(e, set, source, begin, end, encode_ordinary, err);
    pippin_buffer_truncate(&e->normalized, 0);
    pippin_buffer_truncate(&e->normalized_ranges, 0);
    /* Only special tokens and marks that are looked for after normalisation need the ranges carried through it. */
    for (size_t i = 0; set->has_marks && i < source->plain_count && source->plain[i].begin < end; i++) {
        pippin_text_range moved = source->plain[i];
        moved.begin = normalize_until(e, source->text, &begin, source->plain[i].begin, end);
        moved.end = normalize_until(e, source->text, &begin, source->plain[i].end, end);
        pippin_buffer_add(&e->normalized_ranges, &moved, sizeof moved);
    }
    normalize_until(e, source->text, &begin, end, end);
    if (e->normalized.failed || e->normalized_ranges.failed) return pippin_fail_nomem(err);
    marked_text normal = {.text = e->normalized.data,
                          .plain = (const pippin_text_range *)e->normalized_ranges.data,
                          .plain_count = e->normalized_ranges.size / sizeof(pippin_text_range)};
    return encode_around(e, set, &normal, 0, e->normalized.size, encode_ordinary, err);
}

pippin_status pippin_tokenizer_append(const pippin_tokenizer *tokenizer, const char *text, size_t size,
                                      pippin_encode_rules rules, pippin_buffer *ids, pippin_error *err) {
    unsigned flags = rules.flags;
    if (flags & ~(unsigned)(PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown encoding flags %#x", flags);
    if (size > MAX_TEXT_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the text has %zu bytes; the limit is %d", size, MAX_TEXT_BYTES);
    size_t valid = pippin_utf8_valid_prefix(text, size), size_before = ids->size;
    if (valid < size) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text is not valid UTF-8 at byte %zu", valid);

    encoder e = {.tokenizer = tokenizer,
                 .parse_special = flags & PIPPIN_ENCODE_PARSE_SPECIAL && !tokenizer->split_special,
                 .guarded = rules.plain_count,
                 .room = rules.room,
                 .ids = ids};
    e.split = (pippin_split_run){.splitter = &tokenizer->splitter, .emit = encode_piece, .context = &e};
    marked_text source = {.text = text, .plain = rules.plain, .plain_count = rules.plain_count};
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
    pippin_buffer_free(&e.merged);
    return status;
}

pippin_status pippin_tokenizer_encode_at_most(const pippin_tokenizer *tokenizer, const char *text, size_t size,
                                              unsigned flags, size_t max_tokens, int32_t **ids, size_t *count,
                                              pippin_error *err) {
    pippin_buffer out = {0};
    char *data = NULL;
    pippin_status status = pippin_tokenizer_append(
        tokenizer, text, size, (pippin_encode_rules){.flags = flags, .room = max_tokens}, &out, err);
    size_t found = out.size / sizeof **ids;
    if (status == PIPPIN_OK && max_tokens && found > max_tokens)
        status = pippin_fail(err, PIPPIN_ERR_LIMIT, "the prompt has %zu tokens, but there is room for %zu", found,
                             max_tokens);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&out, &data, err);
    pippin_buffer_free(&out);
    *ids = (int32_t *)data;
    *count = data ? found : 0;
    return status;
}

pippin_status pippin_tokenizer_encode(const pippin_tokenizer *tokenizer, const char *text, size_t size, unsigned flags,
                                      int32_t **ids, size_t *count, pippin_error *err) {
    return pippin_tokenizer_encode_at_most(tokenizer, text, size, flags, 0, ids, count, err);
}
