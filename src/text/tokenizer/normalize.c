#include "text/tokenizer/normalize.h"

#include "base/bytes.h"
#include "text/tokenizer/categories.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/forms.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

enum { LONGEST_MAPPING = 3, MAX_GROWTH = 64, GROWTH_ALLOWANCE = 1 << 16 };

/* Writes what a character becomes, and returns how many characters that is. */
typedef size_t character_map(uint32_t code, uint32_t out[LONGEST_MAPPING]);

typedef struct pippin_normalizer_step {
    enum { FORM, MAP, CHARSMAP, REPLACE, PREPEND, STRIP } kind;
    pippin_normal_form form;
    character_map *map;
    int16_t ascii[128]; /* What `map` makes of each, or -1 for nothing. */
    pippin_charsmap charsmap;
    pippin_pattern pattern;
    const char *content; /* What REPLACE and PREPEND write. */
    size_t content_size;
    bool left, right; /* The ends that STRIP strips. */
} normalizer_step;

static size_t clean(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    out[0] = pippin_is_white_space(code) ? ' ' : code;
    return code == '\t' || code == '\n' || code == '\r' || (code != 0xfffd && !pippin_is_other(code));
}

static size_t space_chinese(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    static const pippin_code_range chinese[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                                {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                                {0x2f800, 0x2fa1f}};
    out[0] = out[1] = code;
    if (!pippin_ranges_hold(chinese, PIPPIN_COUNT(chinese), code)) return 1;
    out[0] = out[2] = ' ';
    return 3;
}

static size_t drop_nonspacing(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    out[0] = code;
    return !pippin_is_nonspacing_mark(code);
}

static size_t drop_marks(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    out[0] = code;
    return !pippin_is_combining_mark(code);
}

static size_t lowercase(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    out[0] = pippin_lowercase(code);
    out[1] = 0x307; /* The dot of İ, the only capital that becomes two characters. */
    return 1 + (code == 0x130);
}

static size_t clean_for_nmt(uint32_t code, uint32_t out[LONGEST_MAPPING]) {
    bool space = code == '\t' || code == '\n' || code == '\f' || code == '\r' || code == 0x1680 ||
                 (code >= 0x200b && code <= 0x200f) || code == 0x2028 || code == 0x2029 || code == 0x2581 ||
                 code == 0xfeff || code == 0xfffd;
    out[0] = space ? ' ' : code;
    return space || !((code && code < ' ') || code == 0x7f || code == 0x8f || code == 0x9f);
}

static pippin_status add_step(pippin_normalizer *normalizer, const normalizer_step *step, pippin_error *err) {
    if (normalizer->count == PIPPIN_MAX_NORMALIZER_STEPS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the normalizer has more than %d steps", PIPPIN_MAX_NORMALIZER_STEPS);
    normalizer->steps[normalizer->count++] = *step;
    return PIPPIN_OK;
}

static pippin_status add_map(pippin_normalizer *normalizer, character_map *map, pippin_error *err) {
    normalizer_step step = {.kind = MAP, .map = map};
    for (uint32_t code = 0, out[LONGEST_MAPPING]; code < 128; code++)
        step.ascii[code] = (int16_t)(map(code, out) ? (int)out[0] : -1);
    return add_step(normalizer, &step, err);
}

static pippin_status read_bert(pippin_normalizer *normalizer, const pippin_json *json, pippin_error *err) {
    bool lower = pippin_step_flag(json, "lowercase", true);
    if (pippin_step_flag(json, "clean_text", true)) PIPPIN_TRY(add_map(normalizer, clean, err));
    if (pippin_step_flag(json, "handle_chinese_chars", true)) PIPPIN_TRY(add_map(normalizer, space_chinese, err));
    if (pippin_step_flag(json, "strip_accents", lower)) {
        PIPPIN_TRY(add_step(normalizer, &(normalizer_step){.kind = FORM}, err));
        PIPPIN_TRY(add_map(normalizer, drop_nonspacing, err));
    }
    return lower ? add_map(normalizer, lowercase, err) : PIPPIN_OK;
}

static pippin_status read_writing(pippin_normalizer *normalizer, const pippin_json *json, bool replaces,
                                  pippin_error *err) {
    const pippin_json *content;
    PIPPIN_TRY(pippin_step_string(json, replaces ? "content" : "prepend", &content, err));
    normalizer_step step = {.kind = replaces ? REPLACE : PREPEND,
                            .content = pippin_arena_copy(&normalizer->arena, content->text, content->count),
                            .content_size = content->count};
    if (!step.content) return pippin_fail_nomem(err);
    PIPPIN_TRY(add_step(normalizer, &step, err));
    return replaces ? pippin_pattern_read(&normalizer->steps[normalizer->count - 1].pattern, json, err) : PIPPIN_OK;
}

static pippin_status read_step(void *context, const pippin_json *json, pippin_error *err) {
    pippin_normalizer *normalizer = context;
    if (pippin_step_is(json, "BertNormalizer")) return read_bert(normalizer, json, err);
    if (pippin_step_is(json, "Lowercase")) return add_map(normalizer, lowercase, err);
    if (pippin_step_is(json, "StripAccents")) return add_map(normalizer, drop_marks, err);
    if (pippin_step_is(json, "Nmt")) return add_map(normalizer, clean_for_nmt, err);
    if (pippin_step_is(json, "Replace")) return read_writing(normalizer, json, true, err);
    if (pippin_step_is(json, "Prepend")) return read_writing(normalizer, json, false, err);
    normalizer_step step = {.kind = FORM,
                            .form = {.compatibility = pippin_step_is(json, "NFKC") || pippin_step_is(json, "NFKD"),
                                     .compose = pippin_step_is(json, "NFC") || pippin_step_is(json, "NFKC")}};
    if (pippin_step_is(json, "Strip")) {
        step = (normalizer_step){.kind = STRIP,
                                 .left = pippin_step_flag(json, "strip_left", true),
                                 .right = pippin_step_flag(json, "strip_right", true)};
    } else if (pippin_step_is(json, "Precompiled")) {
        step.kind = CHARSMAP;
        PIPPIN_TRY(pippin_charsmap_read(&step.charsmap, &normalizer->arena,
                                        pippin_json_get(json, "precompiled_charsmap"), err));
    } else if (!step.form.compatibility && !step.form.compose && !pippin_step_is(json, "NFD")) {
        return pippin_step_refuse(json, "normalizer", err);
    }
    return add_step(normalizer, &step, err);
}

pippin_status pippin_normalizer_read(pippin_normalizer *normalizer, const pippin_json *step, pippin_error *err) {
    normalizer->steps = pippin_arena_new(&normalizer->arena, normalizer_step, PIPPIN_MAX_NORMALIZER_STEPS);
    if (!normalizer->steps) return pippin_fail_nomem(err);
    return pippin_steps_read(step, "normalizers", read_step, normalizer, err);
}

void pippin_normalizer_free(pippin_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++) pippin_pattern_free(&normalizer->steps[i].pattern);
    pippin_arena_free(&normalizer->arena);
}

static void apply_map(const normalizer_step *step, const char *text, size_t size, pippin_buffer *out) {
    char block[1024];
    size_t used = 0;
    for (size_t at = 0; at < size;) {
        if ((uint8_t)text[at] < 0x80) {
            int mapped = step->ascii[(uint8_t)text[at++]];
            block[used] = (char)mapped;
            used += mapped >= 0;
        } else {
            uint32_t code, mapped[LONGEST_MAPPING];
            at += pippin_next_character(text + at, &code);
            for (size_t i = 0, count = step->map(code, mapped); i < count; i++)
                used += pippin_utf8_encode(mapped[i], block + used);
        }
        if (at < size && used + 4 * (size_t)LONGEST_MAPPING <= sizeof block) continue;
        pippin_buffer_add(out, block, used);
        used = 0;
    }
}

/* One step's way through the text. Edges are numbered two to a range, and those from `edge` on have yet to move. */
typedef struct {
    const normalizer_step *step;
    const char *text;
    size_t size, done, most;
    pippin_buffer *out;
    pippin_text_range *ranges;
    size_t edge, edge_count;
} pass;

/* The next edge, if it is before `limit`. */
static size_t *edge_before(const pass *p, size_t limit) {
    if (p->edge == p->edge_count) return NULL;
    size_t *edge = p->edge % 2 ? &p->ranges[p->edge / 2].end : &p->ranges[p->edge / 2].begin;
    return *edge < limit ? edge : NULL;
}

static void convert_until(pass *p, size_t end) {
    if (end <= p->done) return;
    const char *text = p->text + p->done;
    size_t size = end - p->done;
    p->done = end;
    switch (p->step->kind) {
    case FORM: pippin_normal_form_apply(p->step->form, text, size, p->out); break;
    case MAP: apply_map(p->step, text, size, p->out); break;
    case CHARSMAP: pippin_charsmap_apply(&p->step->charsmap, text, size, p->most, p->out); break;
    default: pippin_buffer_add(p->out, text, size);
    }
}

static void advance(pass *p, size_t end) {
    for (size_t *edge; (edge = edge_before(p, end + 1)); p->edge++) {
        convert_until(p, *edge);
        *edge = p->out->size;
    }
    convert_until(p, end);
}

/* Puts the step's content in the place of a span. A range that has a part of the span gets all of the content. */
static void substitute(pass *p, size_t begin, size_t end) {
    advance(p, begin);
    size_t start = p->out->size;
    if (p->step->content_size) pippin_buffer_add(p->out, p->step->content, p->step->content_size);
    for (size_t *edge; (edge = edge_before(p, end)); p->edge++) *edge = p->edge % 2 ? p->out->size : start;
    p->done = end;
}

static pippin_status replace(pass *p, pippin_searcher *searcher, pippin_error *err) {
    for (pippin_text_range match = PIPPIN_BEFORE_MATCHES; p->out->size <= p->most;) {
        PIPPIN_TRY(pippin_pattern_next(&p->step->pattern, searcher, p->text, p->size, &match, err));
        if (match.begin == SIZE_MAX) break;
        substitute(p, match.begin, match.end);
    }
    return PIPPIN_OK;
}

static void strip(pass *p) {
    size_t begin = 0, end = p->size, length;
    while (p->step->left && (length = pippin_character_after(p->text, end, begin, pippin_is_white_space)))
        begin += length;
    while (p->step->right && end > begin && (length = pippin_character_before(p->text, end, pippin_is_white_space)))
        end -= length;
    substitute(p, 0, begin);
    substitute(p, end, p->size);
}

pippin_status pippin_normalize(pippin_normalizer_run *run, const char *text, size_t size, pippin_text_range *ranges,
                               size_t range_count, pippin_error *err) {
    size_t most = pippin_min(MAX_GROWTH * size + GROWTH_ALLOWANCE, PIPPIN_MAX_PIECE_BYTES);
    pippin_buffer_truncate(&run->text, 0);
    if (!run->normalizer->count) pippin_buffer_add(&run->text, text, size);
    for (size_t i = 0; i < run->normalizer->count && size; i++) {
        pippin_buffer out = run->spare;
        run->spare = run->text;
        run->text = out;
        pippin_buffer_truncate(&run->text, 0);
        pass p = {.step = &run->normalizer->steps[i],
                  .text = text,
                  .size = size,
                  .most = most,
                  .out = &run->text,
                  .ranges = ranges,
                  .edge_count = 2 * range_count};
        if (p.step->kind == REPLACE) PIPPIN_TRY(replace(&p, run->searcher, err));
        if (p.step->kind == PREPEND) pippin_buffer_add(p.out, p.step->content, p.step->content_size);
        if (p.step->kind == STRIP) strip(&p);
        advance(&p, size);
        PIPPIN_TRY(pippin_buffer_status(p.out, err));
        if (p.out->size > most)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "the normalizer makes more than %zu bytes of the text", most);
        text = p.out->data;
        size = p.out->size;
    }
    return pippin_buffer_status(&run->text, err);
}

pippin_status pippin_normalized_head(pippin_normalizer_run *run, const char *text, size_t *head, pippin_error *err) {
    PIPPIN_TRY(pippin_normalize(run, text, pippin_character_size(*text), NULL, 0, err));
    /* Where Precompiled drops the first character, the next one inherits its place. */
    *head = pippin_max(run->text.size, run->normalizer->count && run->normalizer->steps[0].kind == CHARSMAP);
    return PIPPIN_OK;
}
