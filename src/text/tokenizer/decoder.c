#include "text/tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "text/tokenizer/fields.h"

/* A step that works on each token by itself. */
typedef struct {
    enum { REPLACE, METASPACE, WORDPIECE } kind;
    const pippin_json *from, *to; /* Strings. `from` is Metaspace's replacement, and WordPiece's prefix. */
    bool drops_first, cleans;
} token_step;

typedef struct {
    pippin_token_decoder *decoder;
    token_step steps[PIPPIN_MAX_DECODER_STEPS];
    size_t count;
    enum { TOKENS, BYTES_JOINED, FUSED, STRIPPED } stage; /* How far the steps have got. */
    bool byte_fallback, first_differs;
    pippin_buffer text, spare;
} reader;

static pippin_status read_token_step(reader *r, const pippin_json *json, pippin_error *err) {
    token_step step = {.kind = REPLACE};
    if (pippin_step_is(json, "Metaspace")) {
        pippin_metaspace metaspace;
        PIPPIN_TRY(pippin_metaspace_read(&metaspace, json, err));
        step = (token_step){.kind = METASPACE,
                            .from = pippin_json_get(json, "replacement"),
                            .drops_first = metaspace.prepend != PIPPIN_PREPEND_NEVER};
    } else if (pippin_step_is(json, "WordPiece")) {
        step = (token_step){.kind = WORDPIECE, .cleans = pippin_step_flag(json, "cleanup", true)};
        PIPPIN_TRY(pippin_step_string(json, "prefix", &step.from, err));
    } else {
        PIPPIN_TRY(pippin_step_string(json, "content", &step.to, err));
        step.from = pippin_json_get(pippin_json_get(json, "pattern"), "String");
        if (!pippin_json_is(step.from, PIPPIN_JSON_STRING) || !step.from->count)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the decoder Replace is supported only for a String");
    }
    if (r->count == PIPPIN_MAX_DECODER_STEPS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the decoder has more than %d steps", PIPPIN_MAX_DECODER_STEPS);
    r->first_differs |= step.kind == WORDPIECE || step.drops_first;
    r->steps[r->count++] = step;
    return PIPPIN_OK;
}

static pippin_status read_strip(reader *r, const pippin_json *json, pippin_error *err) {
    const pippin_json *content;
    PIPPIN_TRY(pippin_step_string(json, "content", &content, err));
    int64_t start = -1, stop = -1;
    pippin_json_int(pippin_json_get(json, "start"), &start);
    pippin_json_int(pippin_json_get(json, "stop"), &stop);
    if (content->count != 1 || start < 0 || stop)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the decoder Strip is supported only for ASCII at the start");
    r->decoder->strip = content->text[0];
    r->decoder->strip_count = (size_t)start;
    r->stage = STRIPPED;
    return PIPPIN_OK;
}

static pippin_status read_step(void *context, const pippin_json *json, pippin_error *err) {
    reader *r = context;
    if (pippin_step_is(json, "Replace") || pippin_step_is(json, "Metaspace") || pippin_step_is(json, "WordPiece")) {
        if (r->stage == TOKENS) return read_token_step(r, json, err);
    } else if (pippin_step_is(json, "ByteFallback")) {
        r->byte_fallback = true;
        if (r->stage++ == TOKENS) return PIPPIN_OK;
    } else if (pippin_step_is(json, "Fuse")) {
        if (r->stage < FUSED) r->stage = FUSED;
        return PIPPIN_OK;
    } else if (pippin_step_is(json, "Strip")) {
        if (r->stage == FUSED) return read_strip(r, json, err);
    } else if (pippin_step_is(json, "ByteLevel")) {
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the decoder ByteLevel needs the pre-tokenizer ByteLevel");
    } else {
        return pippin_step_refuse(json, "decoder", err);
    }
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                       "the decoder %s is not supported there: ByteFallback, Fuse and Strip come last, in that order",
                       pippin_json_string(pippin_json_get(json, "type")));
}

static pippin_status check_byte_level(void *context, const pippin_json *json, pippin_error *err) {
    (void)context;
    return pippin_step_is(json, "ByteLevel") ? PIPPIN_OK : pippin_step_refuse(json, "byte-level decoder", err);
}

/* Makes the token the spare text, to be rewritten from there. */
static void begin_rewriting(reader *r) {
    pippin_buffer old = r->text;
    r->text = r->spare;
    r->spare = old;
    r->text.failed |= old.failed;
    pippin_buffer_truncate(&r->text, 0);
}

/* A token that grows past the limit is cut short, and refused when it is entered. */
static void replace_all(reader *r, const char *from, size_t from_size, const char *to, size_t to_size) {
    if (r->text.size > PIPPIN_MAX_TOKEN_BYTES || !memmem(pippin_buffer_text(&r->text), r->text.size, from, from_size))
        return;
    begin_rewriting(r);
    const char *at = r->spare.data, *end = at + r->spare.size;
    for (const char *found;
         r->text.size <= PIPPIN_MAX_TOKEN_BYTES && (found = memmem(at, (size_t)(end - at), from, from_size));
         at = found + from_size) {
        pippin_buffer_add(&r->text, at, (size_t)(found - at));
        pippin_buffer_add(&r->text, to, to_size);
    }
    pippin_buffer_add(&r->text, at, (size_t)(end - at));
}

static void join_word_piece(reader *r, const token_step *step, bool first) {
    static const char *const cleanups[][2] = {{" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
                                              {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
                                              {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    if (!first) {
        begin_rewriting(r);
        const char *token = pippin_buffer_text(&r->spare);
        bool continues =
            step->from && r->spare.size >= step->from->count && !memcmp(token, step->from->text, step->from->count);
        size_t skipped = continues ? step->from->count : 0;
        if (!continues) pippin_buffer_add_byte(&r->text, ' ');
        pippin_buffer_add(&r->text, token + skipped, r->spare.size - skipped);
    }
    for (size_t i = 0; step->cleans && i < PIPPIN_COUNT(cleanups); i++)
        replace_all(r, cleanups[i][0], strlen(cleanups[i][0]), cleanups[i][1], strlen(cleanups[i][1]));
}

static bool spells_byte(const pippin_buffer *token) {
    const char *text = token->data;
    return token->size == 6 && !memcmp(text, "<0x", 3) && isxdigit((uint8_t)text[3]) && isxdigit((uint8_t)text[4]) &&
           text[5] == '>';
}

/* Bytes of fallback are entered as literal, so that looking up "A" finds its own token and not <0x41>. */
static pippin_status enter(reader *r, int32_t id, const char *spelling, size_t size, bool first, pippin_error *err) {
    pippin_buffer_truncate(&r->text, 0);
    pippin_buffer_add(&r->text, spelling, size);
    for (const token_step *step = r->steps; step < r->steps + r->count; step++) {
        if (step->kind == WORDPIECE)
            join_word_piece(r, step, first);
        else if (step->kind == METASPACE)
            replace_all(r, step->from->text, step->from->count, " ", !(first && step->drops_first));
        else
            replace_all(r, step->from->text, step->from->count, step->to->text, step->to->count);
    }
    PIPPIN_TRY(pippin_buffer_status(&r->text, err));
    pippin_vocabulary *table = &r->decoder->tables[first];
    if (r->byte_fallback && spells_byte(&r->text))
        return pippin_vocabulary_add(table, id, &(char){(char)strtol(r->text.data + 3, NULL, 16)}, 1, true, err);
    return pippin_vocabulary_add(table, id, pippin_buffer_text(&r->text), r->text.size, false, err);
}

static pippin_status fill_table(reader *r, const pippin_vocabulary *vocabulary, const pippin_added_set *normalized,
                                bool first, pippin_error *err) {
    pippin_vocabulary *table = &r->decoder->tables[first];
    PIPPIN_TRY(pippin_vocabulary_allocate(table, (size_t)vocabulary->size, first ? 0 : (size_t)vocabulary->size, err));
    /* Such a token stands for its normal form, which may hold the space before it. */
    for (const pippin_added_token *token = normalized->tokens;
         normalized->count && token < normalized->tokens + normalized->count; token++)
        if (!vocabulary->tokens[token->id].special)
            PIPPIN_TRY(enter(r, token->id, token->text, token->size, first, err));
    for (int32_t id = 0; id < vocabulary->size; id++) {
        const pippin_token_entry *token = &vocabulary->tokens[id];
        if (token->exists && !table->tokens[id].exists)
            PIPPIN_TRY(enter(r, id, vocabulary->bytes.data + token->offset, token->size, first, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_token_decoder_read(pippin_token_decoder *decoder, const pippin_json *json,
                                        const pippin_vocabulary *vocabulary, const pippin_added_tokens *added,
                                        pippin_error *err) {
    decoder->later = decoder->first = vocabulary;
    if (vocabulary->byte_level) return pippin_steps_read(json, "decoders", check_byte_level, NULL, err);
    reader r = {.decoder = decoder};
    if (!pippin_json_is_set(json)) /* The reference then puts a space between tokens. */
        r = (reader){.decoder = decoder, .steps = {{.kind = WORDPIECE}}, .count = 1, .first_differs = true};
    PIPPIN_TRY(pippin_steps_read(json, "decoders", read_step, &r, err));
    decoder->later = &decoder->tables[0];
    decoder->first = &decoder->tables[r.first_differs];
    pippin_status status = fill_table(&r, vocabulary, &added->normalized, false, err);
    if (status == PIPPIN_OK && r.first_differs) status = fill_table(&r, vocabulary, &added->normalized, true, err);
    pippin_buffer_free(&r.text);
    pippin_buffer_free(&r.spare);
    return status;
}

void pippin_token_decoder_free(pippin_token_decoder *decoder) {
    for (size_t i = 0; i < PIPPIN_COUNT(decoder->tables); i++) pippin_vocabulary_free(&decoder->tables[i]);
}
