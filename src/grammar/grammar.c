#include "grammar/grammar.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "grammar/expr/characters.h"
#include "grammar/expr/regex.h"
#include "grammar/schema/schema.h"

pippin_status pippin_grammar_create(pippin_grammar **out, pippin_error *err) {
    if ((*out = calloc(1, sizeof **out))) pippin_exprs_init(&(*out)->store);
    if (*out && (*out)->store.status == PIPPIN_OK) return PIPPIN_OK;
    pippin_grammar_destroy(*out);
    *out = NULL;
    return pippin_fail_nomem(err);
}

void pippin_grammar_destroy(pippin_grammar *grammar) {
    if (grammar) pippin_exprs_free(&grammar->store);
    free(grammar);
}

static pippin_expr checked(pippin_grammar *grammar, pippin_phrase phrase) {
    if (phrase < grammar->store.count) return phrase;
    return pippin_exprs_fail(&grammar->store, PIPPIN_ERR_ARGUMENT, "a phrase is not from this grammar");
}

static bool is_text(pippin_grammar *grammar, const char *text) {
    if (text && pippin_utf8_valid_prefix(text, strlen(text)) == strlen(text)) return true;
    return pippin_exprs_fail(&grammar->store, PIPPIN_ERR_ARGUMENT, "a text of the grammar is not valid UTF-8");
}

pippin_status pippin_grammar_finish(pippin_grammar *grammar, pippin_phrase whole, pippin_error *err) {
    if (!checked(grammar, whole)) pippin_exprs_fail(&grammar->store, PIPPIN_ERR_ARGUMENT, "no text can match it");
    PIPPIN_TRY(pippin_exprs_status(&grammar->store, err));
    grammar->whole = whole;
    return PIPPIN_OK;
}

pippin_phrase pippin_phrase_literal(pippin_grammar *grammar, const char *text) {
    return is_text(grammar, text) ? pippin_expr_text(&grammar->store, text) : PIPPIN_NOTHING;
}

pippin_phrase pippin_phrase_mark(pippin_grammar *grammar, const char *text) {
    return is_text(grammar, text) ? pippin_expr_mark(&grammar->store, text) : PIPPIN_NOTHING;
}

static pippin_expr any_of(pippin_grammar *grammar, const char *const *texts, size_t count) {
    size_t from = grammar->store.pending.size;
    for (size_t i = 0; i < count; i++) pippin_expr_offer(&grammar->store, pippin_phrase_literal(grammar, texts[i]));
    return pippin_expr_choose(&grammar->store, from);
}

pippin_phrase pippin_phrase_text(pippin_grammar *grammar, const char *const *marks, size_t count) {
    pippin_exprs *store = &grammar->store;
    pippin_expr any = pippin_expr_star(store, pippin_expr_any_character(store, 0));
    return pippin_expr_avoiding(store, any, any_of(grammar, marks, count));
}

pippin_phrase pippin_phrase_regex(pippin_grammar *grammar, const char *pattern, size_t size) {
    return pippin_expr_regex(&grammar->store, pattern, size, false, 0);
}

pippin_phrase pippin_phrase_schema(pippin_grammar *grammar, const char *schema, size_t size,
                                   const pippin_schema_options *given) {
    pippin_schema_options options = PIPPIN_SCHEMA_OPTIONS_INIT;
    pippin_error error;
    pippin_status status = pippin_options_merge(&options, sizeof options, given, &error);
    if (status != PIPPIN_OK) return pippin_exprs_fail(&grammar->store, status, "%s", error.message);
    return pippin_expr_schema(&grammar->store, schema, size, &options);
}

pippin_phrase pippin_phrase_sequence(pippin_grammar *grammar, const pippin_phrase *phrases, size_t count) {
    pippin_expr expr = PIPPIN_EMPTY;
    while (count--) expr = pippin_expr_then(&grammar->store, checked(grammar, phrases[count]), expr);
    return expr;
}

pippin_phrase pippin_phrase_choice(pippin_grammar *grammar, const pippin_phrase *phrases, size_t count) {
    size_t from = grammar->store.pending.size;
    for (size_t i = 0; i < count; i++) pippin_expr_offer(&grammar->store, checked(grammar, phrases[i]));
    return pippin_expr_choose(&grammar->store, from);
}

pippin_phrase pippin_phrase_repeat(pippin_grammar *grammar, pippin_phrase phrase, uint32_t least, uint32_t most) {
    return pippin_expr_repeat(&grammar->store, checked(grammar, phrase), least, most);
}

static pippin_status finish_or_destroy(pippin_grammar **grammar, pippin_phrase whole, pippin_error *err) {
    pippin_status status = pippin_grammar_finish(*grammar, whole, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_grammar_destroy(*grammar);
    *grammar = NULL;
    return status;
}

pippin_status pippin_grammar_from_schema(const char *schema, size_t size, pippin_grammar **out, pippin_error *err) {
    PIPPIN_TRY(pippin_grammar_create(out, err));
    return finish_or_destroy(out, pippin_phrase_schema(*out, schema, size, NULL), err);
}

pippin_status pippin_grammar_from_regex(const char *pattern, size_t size, pippin_grammar **out, pippin_error *err) {
    PIPPIN_TRY(pippin_grammar_create(out, err));
    return finish_or_destroy(out, pippin_phrase_regex(*out, pattern, size), err);
}

pippin_status pippin_grammar_from_choices(const char *const *choices, size_t count, pippin_grammar **out,
                                          pippin_error *err) {
    PIPPIN_TRY(pippin_grammar_create(out, err));
    return finish_or_destroy(out, any_of(*out, choices, count), err);
}
