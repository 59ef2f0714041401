/* Messages to a prompt, through the model's own template and tokenizer. Include <pippin.h>, not this file. */
#ifndef PIPPIN_CHAT_H
#define PIPPIN_CHAT_H

#include "pippin/tokenizer.h"

typedef struct pippin_chat pippin_chat;   /* Immutable, so threads may share one. */
typedef struct pippin_tools pippin_tools; /* Likewise; see pippin/tools.h. */

/* `path` is a folder with tokenizer.json, that file, or a package beside it; no weights are needed. A missing or broken
 * template is reported by pippin_chat_encode, not here. */
PIPPIN_API pippin_status pippin_chat_open(const char *path, pippin_chat **out, pippin_error *err);
PIPPIN_API void pippin_chat_close(pippin_chat *chat);

PIPPIN_API const pippin_tokenizer *pippin_chat_tokenizer(const pippin_chat *chat); /* Belongs to `chat`. */

typedef struct {
    size_t size;
    const char *variables;     /* NULL, or a JSON object for the template, such as {"enable_thinking": false}. */
    bool no_generation_prompt; /* Leaves out the opening of the assistant's turn. */
    /* "<|im_end|>" or "<think>" typed in a message becomes that token, as in transformers. By default it stays text. */
    bool parse_special;
    /* Drops the oldest turns until the prompt fits `max_tokens`. Leading system messages and the last turn stay. */
    bool truncate;
    size_t max_tokens; /* A longer prompt is PIPPIN_ERR_LIMIT, and is not encoded to its end. 0: no limit. */
    int64_t time;      /* Seconds since 1970, shown in UTC by templates that print a date. 0: now, in local time. */
    /* Offers these tools, and puts the messages' `tool_calls` and results in the form that the model knows. */
    const pippin_tools *tools;
    bool continue_final_message; /* The prompt ends inside the last message, and opens no turn. */
} pippin_chat_options;
#define PIPPIN_CHAT_OPTIONS_INIT {sizeof(pippin_chat_options)}

/* The library allocates this and may append fields. */
typedef struct {
    const char *text; /* Ends in a NUL. */
    size_t text_size;
    const int32_t *ids;
    size_t count;
    size_t dropped_messages;
} pippin_prompt;

/* `messages` is `size` bytes of JSON: [{"role": "user", "content": "Hi"}, ...]. PIPPIN_ERR_ARGUMENT means that they are
 * malformed, or that the template refused them. */
PIPPIN_API pippin_status pippin_chat_encode(const pippin_chat *chat, const char *messages, size_t size,
                                            const pippin_chat_options *options, pippin_prompt **out, pippin_error *err);
PIPPIN_API void pippin_prompt_free(pippin_prompt *prompt);

#endif
