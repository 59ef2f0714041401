/* A model's chat template: messages in, the prompt's text out, byte for byte as transformers renders it. */
#ifndef PIPPIN_TEXT_CHAT_H
#define PIPPIN_TEXT_CHAT_H

#include <time.h>

#include "base/json.h"
#include "pippin/chat.h"

typedef struct pippin_chat_template pippin_chat_template; /* Immutable, so threads may share one. */

typedef struct {
    const pippin_json *messages;  /* An array of objects. */
    const pippin_json *variables; /* NULL, or an object of further variables, such as tools or enable_thinking. */
    bool add_generation_prompt, continue_final_message;
    const pippin_tools *tools; /* May be NULL. */
    const struct tm *now;      /* What strftime_now formats; NULL means the local time. */
} pippin_chat_input;

/* Gets a template's source, which lasts for the call. Its name and that of its file live in the arena. */
typedef pippin_status pippin_template_visitor(void *context, const char *name, const char *file, const char *source,
                                              size_t size, pippin_error *err);
/* Visits the folder's templates. As in transformers, files of their own come before a config. */
pippin_status pippin_chat_templates_visit(pippin_arena *arena, const char *folder, pippin_template_visitor *visit,
                                          void *context, pippin_error *err);

/* Reads chat_template.jinja, or else the template in tokenizer_config.json or chat_template.json, and the special
 * tokens. Of several named templates, the variable chat_template picks one; else "tool_use" serves when tools are
 * given and "default" otherwise.
 * PIPPIN_ERR_UNSUPPORTED when the folder has none. The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_chat_template_open(const char *folder, pippin_chat_template **out, pippin_error *err);
void pippin_chat_template_close(pippin_chat_template *chat); /* Accepts NULL. */

/* All that the templates can write by themselves: their text, strings and special tokens, between NULs. */
const pippin_buffer *pippin_chat_template_literals(const pippin_chat_template *chat);

/* Appends the prompt to `text`. Unless `ranges` is NULL, appends to it an ascending array of pippin_text_range
 * (base/text_range.h): the bytes of `text` that came from the strings of the messages, tools and documents.
 * PIPPIN_ERR_ARGUMENT means that the template refused the messages; the text of its raise_exception is in `err`. */
pippin_status pippin_chat_template_render(const pippin_chat_template *chat, const pippin_chat_input *input,
                                          pippin_buffer *text, pippin_buffer *ranges, pippin_error *err);

#endif
