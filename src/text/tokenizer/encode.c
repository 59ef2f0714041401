#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer/parts.h"

/* Normalisation can grow a text elevenfold, and a piece must stay within PIPPIN_MAX_PIECE_BYTES. */
enum { MAX_TEXT_BYTES = 256 << 20 };

typedef struct {
    const pippin_tokenizer *tokenizer;
    bool parse_special;
    pippin_piece_output out;
    pippin_searcher searcher;
    pippin_normalizer_run normal;
    pippin_buffer normal_ranges;
    pippin_split_run split;
} encoder;

/* A text with its plain ranges, which are used up from the front as the text is read. */
typedef struct {
    const char *text;
    const pippin_text_range *plain;
    size_t plain_count;
    size_t head; /* The bytes that stem from the first character of the caller's text. */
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
        pippin_output_add(&e->out, token->id);
        PIPPIN_TRY(pippin_output_check(&e->out, 0, err));
        done = match.end;
    }
    return done < size ? encode_rest(e, source, begin + done, end, err) : PIPPIN_OK;
}

static pippin_status encode_piece(void *context, const char *piece, size_t size, pippin_error *err) {
    encoder *e = context;
    PIPPIN_TRY(pippin_output_check(&e->out, 0, err));
    PIPPIN_TRY(e->tokenizer->model->encode_piece(e->tokenizer->model_state, piece, size, &e->out, err));
    return pippin_buffer_status(e->out.ids, err);
}

static pippin_status encode_ordinary(encoder *e, marked_text *source, size_t begin, size_t end, pippin_error *err) {
    size_t head = source->head > begin ? source->head - begin : 0;
    return pippin_split(&e->split, source->text + begin, end - begin, head, err);
}

/* The first character boundary at or after `at` within a span, counted from its beginning. */
static size_t boundary_in(const char *text, size_t begin, size_t end, size_t at) {
    at = pippin_min(pippin_max(at, begin), end);
    while (at < end && (text[at] & 0xc0) == 0x80) at++;
    return at - begin;
}

static pippin_status encode_normalized(encoder *e, marked_text *source, size_t begin, size_t end, pippin_error *err) {
    const pippin_added_tokens *added = &e->tokenizer->added;
    skip_ranges_before(source, begin);
    if (!e->tokenizer->normalizer.count)
        return encode_around(e, &added->normalized, source, begin, end, encode_ordinary, err);
    pippin_buffer_truncate(&e->normal_ranges, 0);
    /* Only special tokens and marks that are looked for after normalisation need the ranges carried through it. */
    for (size_t i = 0; added->normalizes_marks && i < source->plain_count && source->plain[i].begin < end; i++) {
        pippin_text_range range = source->plain[i];
        range.begin = boundary_in(source->text, begin, end, range.begin);
        range.end = boundary_in(source->text, begin, end, range.end);
        pippin_buffer_add(&e->normal_ranges, &range, sizeof range);
    }
    PIPPIN_TRY(pippin_buffer_status(&e->normal_ranges, err));
    pippin_text_range *ranges = (pippin_text_range *)e->normal_ranges.data;
    marked_text normal = {.plain = ranges, .plain_count = e->normal_ranges.size / sizeof *ranges};
    if (!begin && e->tokenizer->splitter.needs_head)
        PIPPIN_TRY(pippin_normalized_head(&e->normal, source->text, &normal.head, err));
    PIPPIN_TRY(pippin_normalize(&e->normal, source->text + begin, end - begin, ranges, normal.plain_count, err));
    normal.text = pippin_buffer_text(&e->normal.text);
    return encode_around(e, &added->normalized, &normal, 0, e->normal.text.size, encode_ordinary, err);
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
                 .out = {.ids = ids, .room = rules.room, .bars_marks = rules.plain_count}};
    e.out.bars_special = rules.plain_count || !e.parse_special;
    e.normal = (pippin_normalizer_run){.normalizer = &tokenizer->normalizer, .searcher = &e.searcher};
    e.split = (pippin_split_run){
        .splitter = &tokenizer->splitter, .emit = encode_piece, .context = &e, .searcher = &e.searcher};
    marked_text source = {.text = text, .plain = rules.plain, .plain_count = rules.plain_count, .head = 1};
    bool wrap = flags & PIPPIN_ENCODE_ADD_SPECIAL;
    if (wrap) pippin_buffer_add(ids, tokenizer->opening_ids.data, tokenizer->opening_ids.size);
    pippin_status status = pippin_searcher_init(&e.searcher, size, err);
    if (status == PIPPIN_OK && size)
        status = encode_around(&e, &tokenizer->added.raw, &source, 0, size, encode_normalized, err);
    if (wrap) pippin_buffer_add(ids, tokenizer->closing_ids.data, tokenizer->closing_ids.size);
    if (status == PIPPIN_OK) status = pippin_buffer_status(ids, err);
    if (status != PIPPIN_OK) pippin_buffer_truncate(ids, size_before);
    pippin_searcher_free(&e.searcher);
    pippin_split_run_free(&e.split);
    pippin_buffer_free(&e.normal.text);
    pippin_buffer_free(&e.normal.spare);
    pippin_buffer_free(&e.normal_ranges);
    pippin_buffer_free(&e.out.scratch);
    return status;
}

size_t pippin_tokenizer_wrapping(const pippin_tokenizer *tokenizer, bool after) {
    return (after ? tokenizer->closing_ids.size : tokenizer->opening_ids.size) / sizeof(int32_t);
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
