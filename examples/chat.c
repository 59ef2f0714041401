/* A chat over standard input and output, one message a line: example_chat MODEL_FOLDER */
#include <pippin.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    FILE *stream; /* A JSON list of messages, less its closing bracket. */
    char *text;
    size_t size;
} conversation;

static void add_message(conversation *messages, const char *role, const char *content, size_t size) {
    fprintf(messages->stream, "%c{\"role\":\"%s\",\"content\":\"", ftell(messages->stream) ? ',' : '[', role);
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)content[i];
        fprintf(messages->stream, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    fputs("\"}", messages->stream);
}

static bool print_fresh_text(void *context, const pippin_progress *progress) {
    (void)context;
    const pippin_text *text = &progress->content;
    fwrite(text->data + text->fresh, 1, text->size - text->fresh, stdout);
    return fflush(stdout) == 0;
}

static pippin_status answer(const pippin_chat *chat, pippin_session *session, conversation *messages,
                            pippin_error *err) {
    fputc(']', messages->stream);
    fflush(messages->stream);
    pippin_prompt *prompt;
    pippin_status status = pippin_chat_encode(chat, messages->text, messages->size, NULL, &prompt, err);
    fseek(messages->stream, -1, SEEK_CUR);
    if (status != PIPPIN_OK) return status;

    /* The prompt is the whole conversation, but the session computes only what it has not seen. */
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.temperature = 0;
    options.max_tokens = 256;
    status = pippin_generate(session, prompt->ids, prompt->count, &options, print_fresh_text, NULL, err);
    pippin_prompt_free(prompt);
    if (status != PIPPIN_OK) return status;
    putchar('\n');
    const pippin_text *content = &pippin_session_progress(session)->content;
    add_message(messages, "assistant", content->data, content->size);
    return PIPPIN_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "Usage: %s MODEL_FOLDER\n", argv[0]);
        return 2;
    }
    conversation messages = {0};
    messages.stream = open_memstream(&messages.text, &messages.size);
    if (!messages.stream) return 1;

    pippin_error err;
    pippin_model *model;
    const pippin_chat *chat = NULL;
    pippin_session *session = NULL;
    pippin_status status = pippin_model_open(argv[1], NULL, &model, &err);
    if (status == PIPPIN_OK) status = pippin_model_chat(model, &chat, &err);
    if (status == PIPPIN_OK) status = pippin_session_create(model, &session, &err);

    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; status == PIPPIN_OK && (size = getline(&line, &capacity, stdin)) > 0;) {
        add_message(&messages, "user", line, (size_t)size - (line[size - 1] == '\n'));
        status = answer(chat, session, &messages, &err);
    }
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);

    free(line);
    fclose(messages.stream);
    free(messages.text);
    pippin_session_destroy(session);
    pippin_model_close(model);
    return status != PIPPIN_OK;
}
