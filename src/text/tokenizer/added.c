#include "text/tokenizer/added.h"

#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/bytes.h"
#include "base/utf8.h"
#include "text/tokenizer/fields.h"

/* What has been listed for an id so far. */
typedef struct {
    const pippin_listed_token *listed; /* The listing whose flags count. */
    bool own;                          /* Whether tokenizer.json has it. */
} listing;

typedef struct {
    pippin_added_tokens *added;
    const pippin_normalizer *normalizer;
    pippin_vocabulary *vocabulary;
    int32_t next_id;
    listing *by_id;
    pippin_buffer scratch;
} reader;

/* As in the reference, the id written beside the token is not trusted: a known token keeps its id, and a new one gets
 * the next. */
static pippin_status assign_id(reader *r, const pippin_json *content, int32_t *id, pippin_error *err) {
    *id = pippin_vocabulary_find(r->vocabulary, content->text, content->count, true);
    if (*id < 0) *id = pippin_vocabulary_find_spelled(r->vocabulary, content->text, content->count, &r->scratch);
    PIPPIN_TRY(pippin_buffer_status(&r->scratch, err));
    if (*id < 0) {
        *id = r->next_id;
        PIPPIN_TRY(pippin_vocabulary_add(r->vocabulary, *id, content->text, content->count, true, err));
    }
    if (*id >= r->next_id) r->next_id = *id + 1;
    return PIPPIN_OK;
}

static pippin_status enter_token(reader *r, const pippin_listed_token *listed, pippin_error *err) {
    const pippin_json *content = pippin_token_content(listed->token);
    if (!content->count) return PIPPIN_OK;
    int32_t id;
    PIPPIN_TRY(assign_id(r, content, &id, err));
    listing *known = &r->by_id[id];
    bool named = listed->kind == PIPPIN_LISTED_NAMED, bare = content == listed->token;
    if (named ? !known->own : pippin_step_flag(listed->token, "special", false))
        r->vocabulary->tokens[id].special = true;
    if (!known->listed || (!named && !bare)) known->listed = listed;
    known->own |= listed->kind == PIPPIN_LISTED_OWN;
    return PIPPIN_OK;
}

/* Tags that models are trained on even where the template never spells them whole: <think>, or <|user|> where it writes
 * '<|' + role + '|>'. The last is in a decision model's prompt. */
static bool is_usual_tag(const char *text) {
    static const char brackets[] = "<>[]|/";
    static const char *const words[] = {"think", "tool_call", "tool_response", "system", "developer",
                                        "user",  "assistant", "tool",          "option"};
    size_t opening = strspn(text, brackets), size = strcspn(text + opening, brackets);
    const char *closing = text + opening + size;
    if (!opening || !*closing || closing[strspn(closing, brackets)]) return false;
    for (size_t i = 0; i < PIPPIN_COUNT(words); i++)
        if (size == strlen(words[i]) && !strncasecmp(text + opening, words[i], size)) return true;
    return false;
}

static pippin_status add_to_set(reader *r, int32_t id, const pippin_json *flags, pippin_error *err) {
    const pippin_json *content = pippin_token_content(flags);
    pippin_token_entry *entry = &r->vocabulary->tokens[id];
    entry->mark = is_usual_tag(content->text);
    pippin_added_token token = {.id = id,
                                .single_word = pippin_step_flag(flags, "single_word", false),
                                .strip_left = pippin_step_flag(flags, "lstrip", false),
                                .strip_right = pippin_step_flag(flags, "rstrip", false)};
    bool normalized = pippin_step_flag(flags, "normalized", !entry->special);
    pippin_buffer_truncate(&r->scratch, 0);
    pippin_normalize(normalized ? r->normalizer : &(pippin_normalizer){0}, content->text, content->count, &r->scratch);
    token.size = r->scratch.size;
    token.text = pippin_arena_copy(&r->added->arena, r->scratch.data, token.size);
    if (r->scratch.failed || !token.text) return pippin_fail_nomem(err);
    pippin_added_set *set = normalized ? &r->added->normalized : &r->added->raw;
    set->tokens[set->count++] = token;
    set->has_marks |= entry->special || entry->mark;
    set->first_bytes[(uint8_t)token.text[0]] = true;
    return PIPPIN_OK;
}

static int compare_tokens(const void *first, const void *second) {
    const pippin_added_token *a = first, *b = second;
    int order = memcmp(a->text, b->text, pippin_min(a->size, b->size));
    return order ? order : a->size != b->size ? (a->size < b->size ? -1 : 1) : a->id - b->id;
}

pippin_status pippin_added_tokens_read(pippin_added_tokens *added, const pippin_listed_token *list, size_t count,
                                       const pippin_normalizer *normalizer, pippin_vocabulary *vocabulary,
                                       int32_t next_id, pippin_error *err) {
    if (!count) return PIPPIN_OK;
    added->raw.tokens = pippin_arena_new(&added->arena, pippin_added_token, count);
    added->normalized.tokens = pippin_arena_new(&added->arena, pippin_added_token, count);
    if (!added->raw.tokens || !added->normalized.tokens) return pippin_fail_nomem(err);
    reader r = {added, normalizer, vocabulary, next_id, calloc((size_t)vocabulary->size + count, sizeof(listing))};
    pippin_status status = r.by_id ? PIPPIN_OK : pippin_fail_nomem(err);
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) status = enter_token(&r, &list[i], err);
    for (int32_t id = 0; id < vocabulary->size && status == PIPPIN_OK; id++)
        if (r.by_id[id].listed) status = add_to_set(&r, id, r.by_id[id].listed->token, err);
    free(r.by_id);
    pippin_buffer_free(&r.scratch);
    qsort(added->raw.tokens, added->raw.count, sizeof(pippin_added_token), compare_tokens);
    qsort(added->normalized.tokens, added->normalized.count, sizeof(pippin_added_token), compare_tokens);
    return status;
}

/* Among tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static size_t first_from(const pippin_added_token *tokens, size_t low, size_t high, size_t depth, int byte) {
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (tokens[middle].size <= depth || (uint8_t)tokens[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The sorted list serves as a trie: each byte narrows it. */
static const pippin_added_token *longest_at(const pippin_added_set *set, const char *text, size_t size) {
    const pippin_added_token *longest = NULL;
    for (size_t depth = 0, low = 0, high = set->count; depth < size && low < high; depth++) {
        low = first_from(set->tokens, low, high, depth, (uint8_t)text[depth]);
        high = first_from(set->tokens, low, high, depth, (uint8_t)text[depth] + 1);
        if (low < high && set->tokens[low].size == depth + 1) longest = &set->tokens[low];
    }
    return longest;
}

const pippin_added_token *pippin_added_find(const pippin_added_set *set, const char *text, size_t size, size_t from,
                                            pippin_text_range *match) {
    for (size_t at = from; set->count && at < size; at++) {
        if (!set->first_bytes[(uint8_t)text[at]]) continue;
        const pippin_added_token *token = longest_at(set, text + at, size - at);
        if (!token) continue;
        *match = (pippin_text_range){.begin = at, .end = at + token->size};
        return token;
    }
    return NULL;
}

void pippin_added_mark(pippin_added_set *set, pippin_vocabulary *vocabulary, const char *text, size_t size) {
    pippin_text_range match = {0};
    for (const pippin_added_token *token; (token = pippin_added_find(set, text, size, match.end, &match));)
        if (token->text[strspn(token->text, " \t\r\n")]) vocabulary->tokens[token->id].mark = set->has_marks = true;
}

static bool is_space(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, letter-like numbers, connectors, joiners and circled letters. */
static bool is_word(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           code == 0x200c || code == 0x200d || (code >= 0x24b6 && code <= 0x24e9);
}

/* These two return the length of the neighbouring character if it passes the test, and else 0. */
static size_t after(const char *text, size_t size, size_t at, bool (*test)(uint32_t)) {
    uint32_t code;
    size_t length = pippin_utf8_decode(text + at, size - at, &code);
    return length && test(code) ? length : 0;
}

static size_t before(const char *text, size_t at, bool (*test)(uint32_t)) {
    size_t begin = at;
    while (begin && (text[--begin] & 0xc0) == 0x80) continue;
    return after(text, at, begin, test);
}

bool pippin_added_claim(const pippin_added_token *token, const char *text, size_t size, size_t done,
                        pippin_text_range *match) {
    if (token->single_word && (before(text, match->begin, is_word) || after(text, size, match->end, is_word)))
        return false;
    size_t length;
    while (token->strip_left && match->begin > done && (length = before(text, match->begin, is_space)))
        match->begin -= length;
    if (token->strip_right) match->end = pippin_max(match->end, done);
    while (token->strip_right && (length = after(text, size, match->end, is_space))) match->end += length;
    return true;
}
