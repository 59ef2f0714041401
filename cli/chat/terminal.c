/* The chat in a terminal. Every turn sends the whole conversation; the session computes only what it has not seen. */
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "chat/answer.h"
#include "screen.h"

enum { HISTORY_LINES = 1000 };

#define HINT                                                                                                           \
    "Ctrl-C stops an answer, /clear starts anew, and /exit or Ctrl-D leaves. End a line with \\ to continue it.\n"

typedef struct {
    EditLine *editor;
    History *history;
    bool continuing;
} line_reader;

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) { interrupted = number; }

static char *prompt_text(EditLine *editor) {
    line_reader *reader;
    el_get(editor, EL_CLIENTDATA, &reader);
    return reader->continuing ? ". " : "> ";
}

static void open_reader(line_reader *reader) {
    /* Outside a UTF-8 locale, libedit drops every character that is not ASCII. */
    setlocale(LC_CTYPE, "");
    if (strcmp(nl_langinfo(CODESET), "UTF-8") != 0 && !setlocale(LC_CTYPE, "C.UTF-8")) setlocale(LC_CTYPE, "UTF-8");
    reader->editor = pippin_cli_need(el_init(
        "pippin", stdin, pippin_screen_raw(isatty(STDOUT_FILENO) ? stdout : stderr), pippin_screen_raw(stderr)));
    reader->history = pippin_cli_need(history_init());
    HistEvent event;
    history(reader->history, &event, H_SETSIZE, HISTORY_LINES);
    history(reader->history, &event, H_SETUNIQUE, 1);
    el_set(reader->editor, EL_CLIENTDATA, reader);
    el_set(reader->editor, EL_PROMPT, prompt_text);
    el_set(reader->editor, EL_EDITOR, "emacs");
    el_set(reader->editor, EL_HIST, history, reader->history);
    el_set(reader->editor, EL_SIGNAL, 1);
    el_source(reader->editor, NULL);
}

/* False at the end of the input. Ctrl-C gives an empty message. */
static bool read_message(line_reader *reader, pippin_buffer *message) {
    pippin_buffer_truncate(message, 0);
    reader->continuing = false;
    do {
        int count;
        interrupted = 0;
        const char *line = el_gets(reader->editor, &count);
        if (!line) {
            fputc('\n', stderr);
            pippin_buffer_truncate(message, 0);
            return interrupted;
        }
        size_t size = strlen(line);
        if (size && line[size - 1] == '\n') size--;
        if (reader->continuing) pippin_buffer_add_byte(message, '\n');
        reader->continuing = size && line[size - 1] == '\\';
        pippin_buffer_add(message, line, size - reader->continuing);
    } while (reader->continuing);
    HistEvent event;
    if (message->size) history(reader->history, &event, H_ENTER, message->data);
    return true;
}

/* A turn that the model refuses, or that ends before its first word, is forgotten, and the chat goes on. */
static pippin_status take_turn(const pippin_answerer *answerer, pippin_conversation *conversation,
                               const pippin_buffer *message) {
    pippin_cli *cli = answerer->cli;
    size_t before = conversation->messages.size;
    PIPPIN_TRY(pippin_buffer_status(message, cli->err));
    pippin_status status = pippin_conversation_add(cli, conversation, "user", message->data, message->size);
    if (status == PIPPIN_OK) status = pippin_answer_conversation(answerer, conversation);
    const pippin_text *answer = &pippin_session_progress(answerer->session)->content;
    if (status == PIPPIN_OK && answer->size)
        return pippin_conversation_add(cli, conversation, "assistant", answer->data, answer->size);
    pippin_buffer_truncate(&conversation->messages, before);
    if (status != PIPPIN_ERR_LIMIT && status != PIPPIN_ERR_ARGUMENT) return status;
    pippin_cli_note("%s", cli->err->message);
    if (status == PIPPIN_ERR_LIMIT && !conversation->options.truncate)
        pippin_cli_note("/clear starts anew; with --truncate the oldest turns make room");
    return PIPPIN_OK;
}

pippin_status pippin_chat_in_terminal(pippin_answerer answerer, pippin_conversation *conversation) {
    line_reader reader = {0};
    open_reader(&reader);
    answerer.interrupted = &interrupted;
    struct sigaction previous;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, &previous);
    fputs(HINT, stderr);

    size_t opening = conversation->messages.size;
    pippin_buffer message = {0};
    pippin_status status = PIPPIN_OK;
    while (status == PIPPIN_OK && read_message(&reader, &message)) {
        const char *text = pippin_buffer_text(&message);
        if (!strcmp(text, "/exit") || !strcmp(text, "/quit")) break;
        if (!strcmp(text, "/clear"))
            pippin_buffer_truncate(&conversation->messages, opening);
        else if (!strcmp(text, "/help"))
            fputs(HINT, stderr);
        else if (text[strspn(text, " \t\n")])
            status = take_turn(&answerer, conversation, &message);
    }
    pippin_buffer_free(&message);
    sigaction(SIGINT, &previous, NULL);
    el_end(reader.editor);
    history_end(reader.history);
    return status;
}
