#include "text/tokenizer/split.h"

#include "text/tokenizer/fields.h"

/* The rule that ByteLevel stands for. */
static const char gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
/* Digits asks Rust's standard library, which also knows the numbers of Unicode 17. */
static const char digit_pattern[] = "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]";

static pippin_status add_step(pippin_splitter *splitter, pippin_split_step step, const char *pattern, size_t size,
                              bool literal, pippin_error *err) {
    if (splitter->count == PIPPIN_MAX_SPLIT_STEPS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the pre-tokenizer has more than %d steps", PIPPIN_MAX_SPLIT_STEPS);
    if (pattern) PIPPIN_TRY(pippin_pattern_compile(&step.pattern, pattern, size, literal, err));
    splitter->steps[splitter->count++] = step;
    return PIPPIN_OK;
}

static pippin_status add_builtin(pippin_splitter *splitter, pippin_split_behavior behavior, const char *pattern,
                                 pippin_error *err) {
    return add_step(splitter, (pippin_split_step){.behavior = behavior}, pattern, pattern ? strlen(pattern) : 0, false,
                    err);
}

static pippin_status read_split(pippin_splitter *splitter, const pippin_json *step, pippin_error *err) {
    static const char *const behaviors[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                            "Contiguous"};
    const pippin_json *pattern = pippin_json_get(step, "pattern"), *literal = pippin_json_get(pattern, "String");
    const pippin_json *text = literal ? literal : pippin_json_get(pattern, "Regex");
    const char *behavior = pippin_json_string(pippin_json_get(step, "behavior"));
    if (!pippin_json_is(text, PIPPIN_JSON_STRING) || !behavior)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a Split needs a pattern and a behavior");
    for (size_t i = 0; i < PIPPIN_COUNT(behaviors); i++) {
        if (strcmp(behavior, behaviors[i]) != 0) continue;
        pippin_split_step split = {.behavior = i, .invert = pippin_step_flag(step, "invert", false)};
        return add_step(splitter, split, text->text, text->count, literal != NULL, err);
    }
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the split behavior %.60s is not supported", behavior);
}

static pippin_status read_step(void *context, const pippin_json *step, pippin_error *err) {
    pippin_splitter *splitter = context;
    /* Such a step would see the stand-ins for bytes, which pippin never makes. */
    if (splitter->byte_level)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a pre-tokenizer step after ByteLevel is not supported");
    if (pippin_step_is(step, "Split")) return read_split(splitter, step, err);
    if (pippin_step_is(step, "Digits")) {
        bool apart = pippin_step_flag(step, "individual_digits", false);
        return add_builtin(splitter, apart ? PIPPIN_SPLIT_ISOLATED : PIPPIN_SPLIT_CONTIGUOUS, digit_pattern, err);
    }
    if (!pippin_step_is(step, "ByteLevel")) return pippin_step_refuse(step, "pre-tokenizer", err);
    splitter->byte_level = true;
    if (pippin_step_flag(step, "add_prefix_space", false))
        PIPPIN_TRY(add_builtin(splitter, PIPPIN_SPLIT_PREFIX_SPACE, NULL, err));
    if (!pippin_step_flag(step, "use_regex", true)) return PIPPIN_OK;
    return add_builtin(splitter, PIPPIN_SPLIT_ISOLATED, gpt2_pattern, err);
}

pippin_status pippin_splitter_read(pippin_splitter *splitter, const pippin_json *step, pippin_error *err) {
    PIPPIN_TRY(pippin_steps_read(step, "pretokenizers", read_step, splitter, err));
    if (splitter->byte_level) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "there is no ByteLevel pre-tokenizer; pippin reads byte-level BPE");
}

void pippin_splitter_free(pippin_splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++) pippin_pattern_free(&splitter->steps[i].pattern);
}

static pippin_status split_from(pippin_split_run *run, size_t level, const char *text, size_t size, pippin_error *err);

/* The text arrives as matches and the gaps between them; the latest waits here in case the next one joins it. */
typedef struct {
    pippin_split_run *run;
    size_t level;
    const char *text;
    size_t begin, end;
    bool is_match;
} pending_piece;

static pippin_status flush(pending_piece *piece, pippin_error *err) {
    size_t begin = piece->begin;
    piece->begin = piece->end;
    if (piece->is_match && piece->run->splitter->steps[piece->level].behavior == PIPPIN_SPLIT_REMOVED) return PIPPIN_OK;
    return split_from(piece->run, piece->level + 1, piece->text + begin, piece->end - begin, err);
}

static pippin_status add_span(pending_piece *piece, size_t end, bool is_match, pippin_error *err) {
    const pippin_split_step *step = &piece->run->splitter->steps[piece->level];
    is_match ^= step->invert;
    bool joins = (step->behavior == PIPPIN_SPLIT_MERGED_WITH_PREVIOUS && is_match && !piece->is_match) ||
                 (step->behavior == PIPPIN_SPLIT_MERGED_WITH_NEXT && !is_match && piece->is_match) ||
                 (step->behavior == PIPPIN_SPLIT_CONTIGUOUS && is_match == piece->is_match);
    if (!joins) PIPPIN_TRY(flush(piece, err));
    piece->end = end;
    piece->is_match = is_match;
    return PIPPIN_OK;
}

static pippin_status split_by_pattern(pippin_split_run *run, size_t level, const char *text, size_t size,
                                      pippin_error *err) {
    const pippin_pattern *pattern = &run->splitter->steps[level].pattern;
    pending_piece piece = {.run = run, .level = level, .text = text};
    for (size_t from = 0, last_end = SIZE_MAX; from < size;) {
        pippin_text_range match;
        PIPPIN_TRY(pippin_pattern_find(pattern, &run->searcher, text, size, from, &match, err));
        if (match.begin == SIZE_MAX) break;
        if (match.end == last_end) { /* An empty match where the last one ended does not count. */
            do from++;
            while (from < size && (text[from] & 0xc0) == 0x80);
            continue;
        }
        if (match.begin > piece.end) PIPPIN_TRY(add_span(&piece, match.begin, false, err));
        PIPPIN_TRY(add_span(&piece, match.end, true, err));
        from = last_end = match.end;
    }
    if (piece.end < size) PIPPIN_TRY(add_span(&piece, size, false, err));
    return flush(&piece, err);
}

static pippin_status split_from(pippin_split_run *run, size_t level, const char *text, size_t size, pippin_error *err) {
    if (!size) return PIPPIN_OK;
    if (level == run->splitter->count) return run->emit(run->context, text, size, err);
    if (run->splitter->steps[level].behavior != PIPPIN_SPLIT_PREFIX_SPACE)
        return split_by_pattern(run, level, text, size, err);
    pippin_buffer_truncate(&run->spaced, 0);
    if (*text != ' ') pippin_buffer_add_byte(&run->spaced, ' ');
    pippin_buffer_add(&run->spaced, text, size);
    PIPPIN_TRY(pippin_buffer_status(&run->spaced, err));
    return split_from(run, level + 1, run->spaced.data, run->spaced.size, err);
}

pippin_status pippin_split(pippin_split_run *run, const char *text, size_t size, pippin_error *err) {
    return split_from(run, 0, text, size, err);
}
