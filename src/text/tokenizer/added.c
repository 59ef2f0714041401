#include "text/tokenizer/added.h"

#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/bytes.h"
#include "text/tokenizer/categories.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/unicode.h"

/* What has been listed for an id so far. */
typedef struct {
    const pippin_listed_token *listed; /* The listing whose flags count. */
    bool own;                          /* Whether tokenizer.json has it. */
} listing;

typedef struct {
    pippin_added_tokens *added;
    pippin_normalizer_run normal;
    pippin_vocabulary *vocabulary;
    int32_t next_id;
    listing *by_id;
    pippin_buffer scratch;
} reader;

/* As in the reference, the id written beside the token is not trusted: a known token keeps its id, and a new one gets
 * the next. */
static pippin_status assign_id(reader *r, const pippin_json *content, int32_t *id, pippin_error *err) {
    *id = pippin_vocabulary_find(r->vocabulary, content->text, content->count, true);
    pippin_token_stem spelling = {content->text, content->count};
    if (*id < 0) pippin_vocabulary_find_many(r->vocabulary, &spelling, 1, &r->scratch, id);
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

static pippin_status add_spelling(reader *r, pippin_added_set *set, pippin_added_token token, const char *text,
                                  size_t size, pippin_error *err) {
    token.size = size;
    token.text = pippin_arena_copy(&r->added->arena, text, size);
    if (!token.text) return pippin_fail_nomem(err);
    set->tokens[set->count++] = token;
    set->first_bytes[(uint8_t)token.text[0]] = true;
    return PIPPIN_OK;
}

static pippin_status add_to_set(reader *r, int32_t id, const pippin_json *flags, pippin_error *err) {
    const pippin_json *content = pippin_token_content(flags);
    pippin_token_entry *entry = &r->vocabulary->tokens[id];
    entry->added = true;
    entry->mark = is_usual_tag(content->text);
    pippin_added_token token = {.id = id,
                                .single_word = pippin_step_flag(flags, "single_word", false),
                                .strip_left = pippin_step_flag(flags, "lstrip", false),
                                .strip_right = pippin_step_flag(flags, "rstrip", false)};
    pippin_added_tokens *added = r->added;
    PIPPIN_TRY(add_spelling(r, &added->written, token, content->text, content->count, err));
    if (!pippin_step_flag(flags, "normalized", !entry->special))
        return add_spelling(r, &added->raw, token, content->text, content->count, err);
    entry->normalized = true;
    added->normalizes_marks |= entry->special || entry->mark;
    PIPPIN_TRY(pippin_normalize(&r->normal, content->text, content->count, NULL, 0, err));
    return add_spelling(r, &added->normalized, token, pippin_buffer_text(&r->normal.text), r->normal.text.size, err);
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
    pippin_added_set *sets[] = {&added->raw, &added->normalized, &added->written};
    for (size_t i = 0; i < PIPPIN_COUNT(sets); i++)
        if (!(sets[i]->tokens = pippin_arena_new(&added->arena, pippin_added_token, count)))
            return pippin_fail_nomem(err);
    pippin_searcher searcher;
    reader r = {.added = added,
                .normal = {.normalizer = normalizer, .searcher = &searcher},
                .vocabulary = vocabulary,
                .next_id = next_id,
                .by_id = calloc((size_t)vocabulary->size + count, sizeof(listing))};
    pippin_status status = pippin_searcher_init(&searcher, 0, err);
    if (!r.by_id) status = pippin_fail_nomem(err);
    for (size_t i = 0; i < count && status == PIPPIN_OK; i++) status = enter_token(&r, &list[i], err);
    for (int32_t id = 0; id < vocabulary->size && status == PIPPIN_OK; id++)
        if (r.by_id[id].listed) status = add_to_set(&r, id, r.by_id[id].listed->token, err);
    free(r.by_id);
    pippin_buffer_free(&r.scratch);
    pippin_buffer_free(&r.normal.text);
    pippin_buffer_free(&r.normal.spare);
    pippin_searcher_free(&searcher);
    for (size_t i = 0; i < PIPPIN_COUNT(sets); i++)
        qsort(sets[i]->tokens, sets[i]->count, sizeof(pippin_added_token), compare_tokens);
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

void pippin_added_mark(pippin_added_tokens *added, pippin_vocabulary *vocabulary, const char *text, size_t size) {
    const pippin_added_set *sets[] = {&added->raw, &added->normalized, &added->written};
    for (size_t i = 0; i < PIPPIN_COUNT(sets); i++) {
        pippin_text_range match = {0};
        for (const pippin_added_token *token; (token = pippin_added_find(sets[i], text, size, match.end, &match));) {
            if (!token->text[strspn(token->text, " \t\r\n")]) continue;
            vocabulary->tokens[token->id].mark = true;
            added->normalizes_marks |= vocabulary->tokens[token->id].normalized;
        }
    }
}

/* Letters, marks, digits, letter-like numbers, connectors, joiners and circled letters. */
static bool is_word(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           code == 0x200c || code == 0x200d || (code >= 0x24b6 && code <= 0x24e9);
}

bool pippin_added_claim(const pippin_added_token *token, const char *text, size_t size, size_t done,
                        pippin_text_range *match) {
    if (token->single_word && (pippin_character_before(text, match->begin, is_word) ||
                               pippin_character_after(text, size, match->end, is_word)))
        return false;
    size_t length;
    while (token->strip_left && match->begin > done &&
           (length = pippin_character_before(text, match->begin, pippin_is_white_space)))
        match->begin -= length;
    if (token->strip_right) match->end = pippin_max(match->end, done);
    while (token->strip_right && (length = pippin_character_after(text, size, match->end, pippin_is_white_space)))
        match->end += length;
    return true;
}
