/* One answer: streamed to standard output, or printed as JSON, with its speed on standard error. */
#ifndef PIPPIN_CLI_ANSWER_H
#define PIPPIN_CLI_ANSWER_H

#include <signal.h>

#include "chat/conversation.h"

typedef struct {
    pippin_cli *cli;
    const pippin_chat *chat;
    pippin_session *session;
    size_t context;
    pippin_generate_options options;
    bool drafts;                              /* A drafter was asked for, so its acceptance is reported. */
    const volatile sig_atomic_t *interrupted; /* Optional. Ends the answer early once it is set; that is no failure. */
} pippin_answerer;

/* Afterwards the session's progress holds the answer. */
pippin_status pippin_answer_tokens(const pippin_answerer *answerer, const int32_t *prompt, size_t count);
pippin_status pippin_answer_conversation(const pippin_answerer *answerer, const pippin_conversation *conversation);

/* terminal.c. Takes turns with the user until the input ends. */
pippin_status pippin_chat_in_terminal(pippin_answerer answerer, pippin_conversation *conversation);

#endif
