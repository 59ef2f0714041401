#include "text/tokenizer/split.h"

#include "text/tokenizer/categories.h"
#include "text/tokenizer/model.h"

/* The rule that ByteLevel stands for. */
static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
/* Digits asks Rust's standard library, which also knows the numbers of Unicode 17. */
static const char digit_pattern[] = "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]";
/* Whitespace's rule, for Rust's engine, whose \w has the two joiners. */
static const char word_pattern[] = "[\\w\\x{200c}\\x{200d}]+|[^\\w\\x{200c}\\x{200d}\\s]+";

static pippin_status add_step(pippin_splitter *splitter, pippin_split_step step, pippin_error *err) {
    if (splitter->count == PIPPIN_MAX_SPLIT_STEPS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the pre-tokenizer has more than %d steps", PIPPIN_MAX_SPLIT_STEPS);
    splitter->steps[splitter->count++] = step;
    return PIPPIN_OK;
}

static pippin_split_step *last_step(pippin_splitter *splitter) { return &splitter->steps[splitter->count - 1]; }

static pippin_status add_builtin(pippin_splitter *splitter, pippin_split_behavior behavior, const char *pattern,
                                 pippin_error *err) {
    PIPPIN_TRY(add_step(splitter, (pippin_split_step){.behavior = behavior, .invert = pattern == word_pattern}, err));
    return pippin_pattern_compile(&last_step(splitter)->pattern, pattern, strlen(pattern), false, err);
}

/* A Split, or with `test` a Punctuation. */
static pippin_status read_split(pippin_splitter *splitter, const pippin_json *json, pippin_character_test *test,
                                pippin_error *err) {
    static const char *const behaviors[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                            "Contiguous"};
    const char *behavior = pippin_json_string(pippin_json_get(json, "behavior"));
    if (!behavior && !test) return pippin_fail(err, PIPPIN_ERR_FORMAT, "a Split has no behavior");
    for (size_t i = 0; i < PIPPIN_COUNT(behaviors); i++) {
        if (behavior && strcmp(behavior, behaviors[i]) != 0) continue;
        pippin_split_step step = {.test = test, .behavior = i, .invert = pippin_step_flag(json, "invert", false)};
        PIPPIN_TRY(add_step(splitter, step, err));
        return test ? PIPPIN_OK : pippin_pattern_read(&last_step(splitter)->pattern, json, err);
    }
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the split behavior %.60s is not supported", behavior);
}

static pippin_status read_metaspace(pippin_splitter *splitter, const pippin_json *json, pippin_error *err) {
    pippin_split_step step = {.behavior = PIPPIN_SPLIT_METASPACE};
    PIPPIN_TRY(pippin_metaspace_read(&step.metaspace, json, err));
    for (size_t i = 0; i < splitter->count; i++)
        if (splitter->steps[i].behavior == PIPPIN_SPLIT_METASPACE)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "a second Metaspace is not supported");
    splitter->needs_head = step.metaspace.prepend == PIPPIN_PREPEND_FIRST;
    return add_step(splitter, step, err);
}

static pippin_status read_byte_level(pippin_splitter *splitter, const pippin_json *json, pippin_error *err) {
    splitter->byte_level = true;
    if (pippin_step_flag(json, "add_prefix_space", false))
        PIPPIN_TRY(add_step(splitter, (pippin_split_step){.behavior = PIPPIN_SPLIT_PREFIX_SPACE}, err));
    if (!pippin_step_flag(json, "use_regex", true)) return PIPPIN_OK;
    return add_builtin(splitter, PIPPIN_SPLIT_ISOLATED, byte_level_pattern, err);
}

static pippin_status read_step(void *context, const pippin_json *json, pippin_error *err) {
    pippin_splitter *splitter = context;
    bool metaspace = pippin_step_is(json, "Metaspace"), bert = pippin_step_is(json, "BertPreTokenizer");
    if (metaspace || pippin_step_is(json, "ByteLevel")) {
        if (!splitter->byte_level) return (metaspace ? read_metaspace : read_byte_level)(splitter, json, err);
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s after ByteLevel is not supported",
                           metaspace ? "Metaspace" : "ByteLevel");
    }
    if (splitter->byte_level && !splitter->spells) {
        splitter->spells = true;
        PIPPIN_TRY(add_step(splitter, (pippin_split_step){.behavior = PIPPIN_SPLIT_SPELL}, err));
    }
    if (pippin_step_is(json, "Split")) return read_split(splitter, json, NULL, err);
    if (pippin_step_is(json, "Punctuation")) return read_split(splitter, json, pippin_is_punctuation, err);
    if (pippin_step_is(json, "Whitespace")) return add_builtin(splitter, PIPPIN_SPLIT_REMOVED, word_pattern, err);
    if (pippin_step_is(json, "Digits")) {
        bool apart = pippin_step_flag(json, "individual_digits", false);
        return add_builtin(splitter, apart ? PIPPIN_SPLIT_ISOLATED : PIPPIN_SPLIT_CONTIGUOUS, digit_pattern, err);
    }
    if (!bert && !pippin_step_is(json, "WhitespaceSplit")) return pippin_step_refuse(json, "pre-tokenizer", err);
    PIPPIN_TRY(
        add_step(splitter, (pippin_split_step){.test = pippin_is_white_space, .behavior = PIPPIN_SPLIT_REMOVED}, err));
    return bert ? add_step(splitter, (pippin_split_step){.test = pippin_is_punctuation}, err) : PIPPIN_OK;
}

pippin_status pippin_splitter_read(pippin_splitter *splitter, const pippin_json *step, pippin_error *err) {
    return pippin_steps_read(step, "pretokenizers", read_step, splitter, err);
}

void pippin_splitter_free(pippin_splitter *splitter) {
    for (size_t i = 0; i < splitter->count; i++) pippin_pattern_free(&splitter->steps[i].pattern);
}

typedef struct {
    const char *text;
    size_t size, head; /* As pippin_split takes them. */
} span;

static pippin_status split_from(pippin_split_run *run, size_t level, span in, pippin_error *err);

/* The text arrives as matches and the gaps between them; the latest waits here in case the next one joins it. */
typedef struct {
    pippin_split_run *run;
    size_t level;
    span in;
    size_t begin, end;
    bool is_match;
} pending_piece;

static pippin_status flush(pending_piece *piece, pippin_error *err) {
    size_t begin = piece->begin;
    piece->begin = piece->end;
    if (piece->is_match && piece->run->splitter->steps[piece->level].behavior == PIPPIN_SPLIT_REMOVED) return PIPPIN_OK;
    span part = {piece->in.text + begin, piece->end - begin, piece->in.head > begin ? piece->in.head - begin : 0};
    return split_from(piece->run, piece->level + 1, part, err);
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

static pippin_text_range next_character(pippin_character_test *test, span in, size_t from) {
    for (size_t at = from, length; at < in.size; at += length) {
        uint32_t code;
        length = pippin_next_character(in.text + at, &code);
        if (test(code)) return (pippin_text_range){.begin = at, .end = at + length};
    }
    return (pippin_text_range){.begin = SIZE_MAX};
}

static pippin_status split_at_matches(pippin_split_run *run, size_t level, span in, pippin_error *err) {
    const pippin_split_step *step = &run->splitter->steps[level];
    pending_piece piece = {.run = run, .level = level, .in = in};
    for (pippin_text_range match = PIPPIN_BEFORE_MATCHES; match.end < in.size;) {
        if (step->test)
            match = next_character(step->test, in, match.end);
        else
            PIPPIN_TRY(pippin_pattern_next(&step->pattern, run->searcher, in.text, in.size, &match, err));
        if (match.begin == SIZE_MAX) break;
        if (match.begin > piece.end) PIPPIN_TRY(add_span(&piece, match.begin, false, err));
        PIPPIN_TRY(add_span(&piece, match.end, true, err));
    }
    if (piece.end < in.size) PIPPIN_TRY(add_span(&piece, in.size, false, err));
    return flush(&piece, err);
}

/* Passes on what the step at `level` has written, and empties its buffer. */
static pippin_status pass_rewritten(pippin_split_run *run, size_t level, pippin_error *err) {
    pippin_buffer *text = &run->rewritten[level];
    PIPPIN_TRY(pippin_buffer_status(text, err));
    if (text->size > PIPPIN_MAX_PIECE_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the pre-tokenizer makes a piece of more than 3 GiB");
    pippin_status status = split_from(run, level + 1, (span){text->data, text->size, 0}, err);
    pippin_buffer_truncate(text, 0);
    return status;
}

/* The size of the space, or of what stands for one, at `at`; or 0. */
static size_t space_at(const pippin_metaspace *metaspace, span in, size_t at) {
    if (in.text[at] == ' ') return 1;
    bool found =
        in.text[at] == metaspace->replacement[0] && !memcmp(in.text + at, metaspace->replacement, metaspace->size);
    return found ? metaspace->size : 0;
}

static pippin_status replace_spaces(pippin_split_run *run, size_t level, span in, pippin_error *err) {
    const pippin_metaspace *metaspace = &run->splitter->steps[level].metaspace;
    pippin_buffer *word = &run->rewritten[level];
    bool prepends =
        metaspace->prepend == PIPPIN_PREPEND_ALWAYS || (metaspace->prepend == PIPPIN_PREPEND_FIRST && in.head);
    if (prepends && !space_at(metaspace, in, 0)) pippin_buffer_add(word, metaspace->replacement, metaspace->size);
    for (size_t at = 0; at < in.size;) {
        size_t begin = at, length = 0;
        while (at < in.size && !(length = space_at(metaspace, in, at))) at++;
        pippin_buffer_add(word, in.text + begin, at - begin);
        if (!length) break;
        if (metaspace->splits) PIPPIN_TRY(pass_rewritten(run, level, err));
        pippin_buffer_add(word, metaspace->replacement, metaspace->size);
        at += length;
    }
    return pass_rewritten(run, level, err);
}

static pippin_status split_from(pippin_split_run *run, size_t level, span in, pippin_error *err) {
    if (!in.size) return PIPPIN_OK;
    pippin_buffer *text = &run->rewritten[level];
    if (level == run->splitter->count) {
        if (!run->splitter->spells) return run->emit(run->context, in.text, in.size, err);
        if (!pippin_unspell_bytes(in.text, in.size, text)) return pippin_fail_nomem(err);
        return run->emit(run->context, text->data, text->size, err);
    }
    switch (run->splitter->steps[level].behavior) {
    case PIPPIN_SPLIT_METASPACE: return replace_spaces(run, level, in, err);
    case PIPPIN_SPLIT_SPELL: pippin_spell_bytes(in.text, in.size, text); break;
    case PIPPIN_SPLIT_PREFIX_SPACE:
        if (*in.text != ' ') pippin_buffer_add_byte(text, ' ');
        pippin_buffer_add(text, in.text, in.size);
        break;
    default: return split_at_matches(run, level, in, err);
    }
    return pass_rewritten(run, level, err);
}

pippin_status pippin_split(pippin_split_run *run, const char *text, size_t size, size_t head, pippin_error *err) {
    return split_from(run, 0, (span){text, size, head}, err);
}

void pippin_split_run_free(pippin_split_run *run) {
    for (size_t i = 0; i <= run->splitter->count; i++) pippin_buffer_free(&run->rewritten[i]);
}
