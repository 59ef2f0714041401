/* Constraining what is generated. Include <pippin.h>, not this file.
 *
 * A grammar is a set of texts: the instances of a JSON Schema, the matches of a regular expression, or something put
 * together from such phrases. It knows no tokenizer, so one grammar serves any model. Give it to a request as
 * `pippin_generate_options.grammar`. */
#ifndef PIPPIN_GRAMMAR_H
#define PIPPIN_GRAMMAR_H

#include "pippin/tokenizer.h"

typedef struct pippin_grammar pippin_grammar; /* Immutable once finished, so threads may share one. */

/* The schema "{}" gives any JSON. PIPPIN_ERR_UNSUPPORTED names a keyword or a construct that cannot be enforced. */
PIPPIN_API pippin_status pippin_grammar_from_schema(const char *schema, size_t size, pippin_grammar **out,
                                                    pippin_error *err);
/* The whole text must match. */
PIPPIN_API pippin_status pippin_grammar_from_regex(const char *pattern, size_t size, pippin_grammar **out,
                                                   pippin_error *err);
PIPPIN_API pippin_status pippin_grammar_from_choices(const char *const *choices, size_t count, pippin_grammar **out,
                                                     pippin_error *err);
PIPPIN_API void pippin_grammar_destroy(pippin_grammar *grammar);

/* To compose a grammar, create an empty one, add phrases, and finish it with the phrase for the whole text. A phrase
 * may be used any number of times in its own grammar, and alternatives may overlap. Arguments are copied. The first
 * failure is kept, and pippin_grammar_finish reports it. */
typedef uint32_t pippin_phrase;
#define PIPPIN_UNBOUNDED UINT32_MAX

PIPPIN_API pippin_status pippin_grammar_create(pippin_grammar **out, pippin_error *err);
/* PIPPIN_ERR_ARGUMENT when no text fits. The caller destroys the grammar whatever the result. */
PIPPIN_API pippin_status pippin_grammar_finish(pippin_grammar *grammar, pippin_phrase whole, pippin_error *err);

PIPPIN_API pippin_phrase pippin_phrase_literal(pippin_grammar *grammar, const char *text);
/* The special token that is spelled so, or the same text from other tokens. No other phrase takes a special token,
 * and one that is taken stays in the output as its text. */
PIPPIN_API pippin_phrase pippin_phrase_mark(pippin_grammar *grammar, const char *text);
/* Any text, also the empty one, that holds none of the `marks`. Follow it with a mark to get "up to this mark". */
PIPPIN_API pippin_phrase pippin_phrase_text(pippin_grammar *grammar, const char *const *marks, size_t count);
PIPPIN_API pippin_phrase pippin_phrase_regex(pippin_grammar *grammar, const char *pattern, size_t size);

/* For the arguments of tool calls, which not every model writes as JSON. */
typedef struct {
    size_t size;
    const char *property; /* The value is this one of the schema's "properties"; a "$ref" still starts from the top. */
    bool object;          /* The value must be an object. */
    bool closed;          /* Beside "properties", and at the top, a missing "additionalProperties" means false. */
    bool python;          /* True, False, None and 'single quotes' are allowed too. */
    const char *quote;    /* Strings stand between two of this mark, with nothing escaped, and keys are bare. */
    const char *raw_end;  /* If the whole value is a string, it has no quotes or escapes, and never holds this mark. */
} pippin_schema_options;
#define PIPPIN_SCHEMA_OPTIONS_INIT {sizeof(pippin_schema_options)}

/* An instance of the schema, without white space around it. */
PIPPIN_API pippin_phrase pippin_phrase_schema(pippin_grammar *grammar, const char *schema, size_t size,
                                              const pippin_schema_options *options);
PIPPIN_API pippin_phrase pippin_phrase_sequence(pippin_grammar *grammar, const pippin_phrase *phrases, size_t count);
PIPPIN_API pippin_phrase pippin_phrase_choice(pippin_grammar *grammar, const pippin_phrase *phrases, size_t count);
/* `most` may be PIPPIN_UNBOUNDED. */
PIPPIN_API pippin_phrase pippin_phrase_repeat(pippin_grammar *grammar, pippin_phrase phrase, uint32_t least,
                                              uint32_t most);

/* A place in a grammar, for programs that choose tokens themselves. For one thread at a time. */
typedef struct pippin_matcher pippin_matcher;

/* The grammar is copied; the tokenizer must outlive the matcher. */
PIPPIN_API pippin_status pippin_matcher_create(const pippin_grammar *grammar, const pippin_tokenizer *tokenizer,
                                               pippin_matcher **out, pippin_error *err);
PIPPIN_API void pippin_matcher_destroy(pippin_matcher *matcher);
/* Sets bit `id % 32` of `allowed[id / 32]` for each token that may come next, and clears the others. There is a bit for
 * each id below pippin_tokenizer_vocab_size. Stop tokens are the caller's to add, once the text is complete. */
PIPPIN_API pippin_status pippin_matcher_mask(pippin_matcher *matcher, uint32_t *allowed, pippin_error *err);
/* PIPPIN_ERR_ARGUMENT, with nothing changed, for a token that may not come next. */
PIPPIN_API pippin_status pippin_matcher_accept(pippin_matcher *matcher, int32_t id, pippin_error *err);
/* Whether the text may end here. */
PIPPIN_API bool pippin_matcher_is_complete(const pippin_matcher *matcher);

#endif
