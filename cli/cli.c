#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INPUT_BYTES = 256 << 20 };

void *pippin_cli_need(void *memory) {
    if (memory) return memory;
    pippin_cli_note("out of memory");
    exit(PIPPIN_EXIT_FAILED);
}

const char *pippin_cli_keep(pippin_arena *arena, pippin_buffer *text) {
    const char *kept = pippin_cli_need(text->failed ? NULL : pippin_arena_copy(arena, text->data, text->size));
    pippin_buffer_free(text);
    return kept;
}

static void print_line(const char *format, va_list arguments) {
    fputs("pippin: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void pippin_cli_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

void pippin_cli_wrong_usage(const pippin_cli *cli, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    if (cli->command)
        fprintf(stderr, "Usage: pippin %s %s\nSee `pippin %s --help`.\n", cli->command->name, cli->command->operands,
                cli->command->name);
    else
        fputs("See `pippin --help`.\n", stderr);
    exit(PIPPIN_EXIT_USAGE);
}

pippin_status pippin_cli_fail_errno(pippin_cli *cli, const char *path) {
    return pippin_fail(cli->err, PIPPIN_ERR_IO, "%s: %s", path, strerror(errno));
}

atomic_int pippin_cli_signal;

static void on_signal(int number) { pippin_cli_signal = number; }

void pippin_cli_catch_signals(void) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_RESETHAND}, before;
    for (size_t i = 0; i < PIPPIN_COUNT(signals); i++)
        if (!sigaction(signals[i], NULL, &before) && before.sa_handler != SIG_IGN) sigaction(signals[i], &action, NULL);
}

static pippin_status read_stream(pippin_cli *cli, FILE *file, const char *name, pippin_buffer *content) {
    char block[1 << 16];
    while (!feof(file) && !content->failed) {
        pippin_buffer_add(content, block, fread(block, 1, sizeof block, file));
        if (ferror(file)) return pippin_cli_fail_errno(cli, name);
        if (content->size > MAX_INPUT_BYTES)
            return pippin_fail(cli->err, PIPPIN_ERR_LIMIT, "%s: longer than %d bytes", name, MAX_INPUT_BYTES);
    }
    return pippin_buffer_status(content, cli->err);
}

pippin_status pippin_cli_read_encoded(pippin_cli *cli, const char *path, pippin_encoding encoding, bool exact,
                                      const char **text, size_t *size) {
    bool standard = !strcmp(path, "-");
    const char *name = standard ? "standard input" : path;
    FILE *file = standard ? stdin : fopen(path, "rb");
    if (!file) return pippin_cli_fail_errno(cli, path);
    pippin_buffer raw = {0}, decoded = {0};
    pippin_status status = read_stream(cli, file, name, &raw);
    if (!standard) fclose(file);
    if (status == PIPPIN_OK) {
        status = pippin_decode_text(encoding, exact, pippin_buffer_text(&raw), raw.size, &decoded, cli->err);
        if (status != PIPPIN_OK) status = pippin_error_prefix(cli->err, status, "%s", name);
    }
    pippin_buffer_free(&raw);
    *size = decoded.size;
    *text = pippin_cli_keep(&cli->arena, &decoded);
    return status;
}

pippin_status pippin_cli_read_text(pippin_cli *cli, const char *path, const char **text, size_t *size) {
    return pippin_cli_read_encoded(cli, path, (pippin_encoding){cli->encoding, "--encoding"}, false, text, size);
}

pippin_status pippin_cli_read_exact(pippin_cli *cli, const char *path, const char **text, size_t *size) {
    return pippin_cli_read_encoded(cli, path, (pippin_encoding){cli->encoding, "--encoding"}, true, text, size);
}

pippin_status pippin_cli_print_buffer(pippin_cli *cli, pippin_buffer *text) {
    pippin_buffer_add_byte(text, '\n');
    pippin_status status = pippin_buffer_status(text, cli->err);
    if (status == PIPPIN_OK && (fwrite(text->data, 1, text->size, stdout) != text->size || fflush(stdout)))
        status = pippin_cli_fail_errno(cli, "standard output");
    pippin_buffer_free(text);
    return status;
}

void pippin_cli_put_ids(pippin_json_writer *json, const char *key, const int32_t *ids, size_t count) {
    pippin_json_begin_array(json, key);
    for (size_t i = 0; i < count; i++) pippin_json_put_int(json, NULL, ids[i]);
    pippin_json_end_array(json);
}

const char *pippin_cli_size_text(uint64_t bytes, char out[static 16]) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5; unit++) value /= 1000;
    snprintf(out, 16, "%.*f %s", !unit || value >= 100 ? 0 : value >= 10 ? 1 : 2, value, units[unit]);
    return out;
}
