#include "text/tool_probe.h"

#include <string.h>

#include "text/messages.h"

static const char PROBE[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"probed_tool\", "
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"n\": {\"type\": \"integer\", \"description\": \"n\"}}, "
    "\"required\": [\"n\"]}}}], \"messages\": ["
    "{\"role\": \"system\", \"content\": \"probed_system\"}, {\"role\": \"user\", \"content\": \"u\"}, "
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"call00001\", \"type\": \"function\", "
    "\"function\": {\"name\": \"probed_call\", \"arguments\": {\"n\": 2}}}]}, "
    "{\"role\": \"tool\", \"tool_call_id\": \"call00001\", \"name\": \"f\", \"content\": \"probed_result\"}]}";
enum { SYSTEM, USER, ASSISTANT, RESULT };

typedef struct {
    const pippin_chat_template *chat;
    const pippin_json *variables, *messages;
    pippin_tools as_given; /* With these, messages reach the template unchanged. */
    pippin_buffer text;
} prober;

/* A template that refuses the messages shows nothing. */
static bool shows(prober *p, size_t first, size_t last, const char *word) {
    pippin_json messages = {.kind = PIPPIN_JSON_ARRAY, .count = last + 1 - first, .items = p->messages->items + first};
    pippin_chat_input input = {.messages = &messages,
                               .variables = p->variables,
                               .tools = p->as_given.variable ? &p->as_given : NULL,
                               .add_generation_prompt = true};
    pippin_buffer_truncate(&p->text, 0);
    p->text.failed |= pippin_chat_template_render(p->chat, &input, &p->text, NULL, NULL) == PIPPIN_ERR_NOMEM;
    return strstr(pippin_buffer_text(&p->text), word);
}

static void probe(prober *p, pippin_tools *tools) {
    static const char *const variables[] = {"tools", "xml_tools"};
    for (size_t i = 0; i < PIPPIN_COUNT(variables) && !tools->variable; i++) {
        p->as_given.variable = variables[i];
        if (shows(p, USER, USER, "probed_tool")) tools->variable = variables[i];
    }
    p->as_given.variable = tools->variable;
    if (!tools->variable) {
        tools->format = pippin_tool_formats;
        tools->writes_system = shows(p, SYSTEM, USER, "probed_system");
        return;
    }
    tools->writes_results = shows(p, USER, RESULT, "probed_result");
    const char *text = pippin_buffer_text(&p->text);
    tools->writes_calls = strstr(text, "probed_call");
    const pippin_json *calls = pippin_json_get(&p->messages->items[ASSISTANT], "tool_calls");
    for (const pippin_tool_format *at = pippin_tool_formats; at < pippin_tool_formats + pippin_tool_format_count; at++)
        if (!tools->format &&
            (tools->writes_calls ? pippin_text_has_calls(text, at, calls) : at->hint && strstr(text, at->hint)))
            tools->format = at;
}

pippin_status pippin_tools_probe(pippin_tools *tools, const pippin_chat_template *chat, const pippin_json *variables,
                                 pippin_error *err) {
    const pippin_json *root;
    PIPPIN_TRY(pippin_json_parse(&tools->arena, PROBE, strlen(PROBE), &root, err));
    prober p = {.chat = chat,
                .variables = variables,
                .messages = pippin_json_get(root, "messages"),
                .as_given = {.list = pippin_json_get(root, "tools"),
                             .count = 1,
                             .format = pippin_tool_formats,
                             .writes_calls = true,
                             .writes_results = true}};
    probe(&p, tools);
    pippin_status status = pippin_buffer_status(&p.text, err);
    pippin_buffer_free(&p.text);
    if (status != PIPPIN_OK || tools->format) return status;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the chat template calls tools in a format that is not supported");
}
