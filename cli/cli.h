/* What every command is given, and how it talks to the user. Unlike the library, the command may print and exit. */
#ifndef PIPPIN_CLI_CLI_H
#define PIPPIN_CLI_CLI_H

#include <pippin.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/encoding.h"
#include "base/json.h"

enum { PIPPIN_EXIT_DONE = 0, PIPPIN_EXIT_FAILED = 1, PIPPIN_EXIT_USAGE = 2 };

typedef struct pippin_cli pippin_cli;

/* Any status but PIPPIN_OK prints `cli->err` and ends in exit status 1. */
typedef pippin_status pippin_cli_action(pippin_cli *cli);

typedef struct {
    const char *name, *operands, *summary;
    pippin_cli_action *action;
} pippin_cli_command;

struct pippin_cli {
    const pippin_cli_command *command;
    char **arguments;   /* Those after the command's name, up to a NULL. */
    bool json;          /* --json, which every command takes. */
    bool parse_special; /* --parse-special, of the commands that take PIPPIN_CLI_PARSE_SPECIAL_OPTION. */
    pippin_arena arena; /* Freed when the command returns. */
    pippin_error *err;
    const char *encoding; /* --encoding, of the commands that read text; NULL is UTF-8. */
};

#define PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli)                                                                           \
    {"parse-special", NULL, "Let text such as <|im_end|> in the input be a control token",                             \
     .flag = &(cli)->parse_special}

/* Returns `memory`, or exits when it is NULL. */
__attribute__((returns_nonnull)) void *pippin_cli_need(void *memory);
/* Moves `text` into the arena, with a NUL after it. */
const char *pippin_cli_keep(pippin_arena *arena, pippin_buffer *text);
/* Text that lasts until the command returns; never NULL. */
#define pippin_cli_format(cli, ...) ((char *)pippin_cli_need(pippin_arena_format(&(cli)->arena, __VA_ARGS__)))

/* One line on standard error. */
PIPPIN_PRINTF(1) void pippin_cli_note(const char *format, ...);
PIPPIN_PRINTF(2) _Noreturn void pippin_cli_wrong_usage(const pippin_cli *cli, const char *format, ...);
/* Fails with "<path>: <what errno says>". */
pippin_status pippin_cli_fail_errno(pippin_cli *cli, const char *path);

/* From here on, SIGINT, SIGTERM and SIGHUP only set `pippin_cli_signal`, so that the work can stop cleanly. A second
 * one kills. One that is ignored, as under nohup, stays so. */
void pippin_cli_catch_signals(void);
extern atomic_int pippin_cli_signal;

/* All of a file or pipe, or of standard input for "-", as pippin_decode_text gives it, followed by a NUL. It lasts
 * until the command returns. */
pippin_status pippin_cli_read_encoded(pippin_cli *cli, const char *path, pippin_encoding encoding, bool exact,
                                      const char **text, size_t *size);
/* The same from --encoding. The first turns CRLF and CR into LF, and the second drops only a byte-order mark. */
pippin_status pippin_cli_read_text(pippin_cli *cli, const char *path, const char **text, size_t *size);
pippin_status pippin_cli_read_exact(pippin_cli *cli, const char *path, const char **text, size_t *size);
/* Prints `text` and a newline to standard output, and frees it. */
pippin_status pippin_cli_print_buffer(pippin_cli *cli, pippin_buffer *text);
void pippin_cli_put_ids(pippin_json_writer *json, const char *key, const int32_t *ids, size_t count);
/* Such as "269 MB". */
const char *pippin_cli_size_text(uint64_t bytes, char out[static 16]);

#endif
