#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/output.h"
#include "commands/commands.h"
#include "embeddings/texts.h"
#include "model.h"
#include "model_files.h"
#include "progress.h"

enum { FORMAT_AUTO, FORMAT_JSONL, FORMAT_NPY };
enum { CHUNK = 1024 }; /* Texts whose embeddings are held at once. */

typedef struct {
    pippin_cli *cli;
    const char *output_path;
    int format;
    pippin_embed_options options;
    pippin_text_source source;

    pippin_model *model;
    pippin_embedder *embedder;
    size_t dimensions, written;
    pippin_outfile file;
    pippin_buffer out;
    pippin_bar bar;
} job;

static bool may_go_on(void *context, size_t done) {
    job *j = context;
    if (j->bar.total) pippin_bar_set(&j->bar, j->written + done);
    return !pippin_cli_signal;
}

/* So that a text that is too long costs no work on the others. */
static pippin_status check_lengths(job *j) {
    pippin_error *err = j->cli->err;
    const pippin_text_row *rows = pippin_text_rows(&j->source);
    for (size_t i = 0, tokens; i < j->source.count; i++) {
        pippin_status status = pippin_embed_count(j->embedder, rows[i].text, &j->options, &tokens, err);
        if (status == PIPPIN_OK) continue;
        const char *place = j->source.name ? pippin_cli_format(j->cli, "%s: line", j->source.name) : "--text";
        return pippin_fail(err, status, "%s %llu: %s%s", place, (unsigned long long)rows[i].line,
                           pippin_cli_format(j->cli, "%s", err->message),
                           status == PIPPIN_ERR_LIMIT && !j->options.truncate ? "; --truncate cuts it to fit" : "");
    }
    return PIPPIN_OK;
}

/* NumPy's format 1.0. Its data starts at a multiple of 64 bytes. */
static void add_npy_header(job *j) {
    enum { PREAMBLE = 10, HEADER = 128 };
    pippin_buffer_add(&j->out, (const char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER - PREAMBLE, 0}, PREAMBLE);
    const char *fields = pippin_cli_format(j->cli, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }",
                                           j->source.count, j->dimensions);
    pippin_buffer_format(&j->out, "%-*s\n", HEADER - PREAMBLE - 1, fields);
}

static void add_json_line(job *j, const pippin_text_row *row, size_t tokens, const float *embedding) {
    pippin_buffer_format(&j->out, "{%s\"line\":%llu,\"tokens\":%zu,\"embedding\":[", row->ids,
                         (unsigned long long)row->line, tokens);
    for (size_t i = 0; i < j->dimensions; i++) /* Nine digits give a float back exactly. */
        pippin_buffer_format(&j->out, "%s%.9g", i ? "," : "", (double)embedding[i]);
    pippin_buffer_add_text(&j->out, "]}\n");
}

static pippin_status write_all(job *j) {
    pippin_cli *cli = j->cli;
    pippin_embed_text texts[CHUNK];
    size_t tokens[CHUNK];
    float *embeddings =
        pippin_cli_need(pippin_arena_new(&cli->arena, float, pippin_min(CHUNK, j->source.count) * j->dimensions));
    pippin_embed_options options = j->options;
    options.callback = may_go_on, options.context = j, options.tokens = tokens;
    if (j->format == FORMAT_NPY) add_npy_header(j);
    while (j->written < j->source.count) {
        const pippin_text_row *rows = pippin_text_rows(&j->source) + j->written;
        size_t count = pippin_min(CHUNK, j->source.count - j->written);
        for (size_t i = 0; i < count; i++) texts[i] = rows[i].text;
        PIPPIN_TRY(pippin_embed(j->embedder, texts, count, &options, embeddings, cli->err));
        if (j->format == FORMAT_NPY) pippin_buffer_add(&j->out, embeddings, count * j->dimensions * sizeof(float));
        for (size_t i = 0; j->format == FORMAT_JSONL && i < count; i++)
            add_json_line(j, &rows[i], tokens[i], embeddings + i * j->dimensions);
        PIPPIN_TRY(pippin_buffer_status(&j->out, cli->err));
        PIPPIN_TRY(pippin_outfile_write(&j->file, j->out.data, j->out.size, cli->err));
        pippin_buffer_truncate(&j->out, 0);
        j->written += count;
    }
    return pippin_outfile_commit(&j->file, cli->err);
}

static pippin_status embed(job *j, const char *name, const pippin_cli_model_options *opening) {
    pippin_cli *cli = j->cli;
    PIPPIN_TRY(pippin_check_not_input(j->output_path, j->source.path, cli->err));
    PIPPIN_TRY(pippin_cli_open_text_model(cli, name, opening, &j->model));
    PIPPIN_TRY(pippin_cli_check_not_model(cli, j->model, j->output_path));
    PIPPIN_TRY(pippin_embedder_create(j->model, &j->embedder, cli->err));
    PIPPIN_TRY(pippin_embed(j->embedder, NULL, 0, &j->options, NULL, cli->err)); /* A bad prompt is no text's fault. */
    j->dimensions = pippin_embedder_describe(j->embedder)->dimensions;
    PIPPIN_TRY(pippin_text_source_read(cli, &j->source));
    PIPPIN_TRY(check_lengths(j));

    pippin_cli_catch_signals();
    PIPPIN_TRY(pippin_outfile_open(&j->file, strcmp(j->output_path, "-") ? j->output_path : "/dev/fd/1", cli->err));
    bool terminal = isatty(j->file.descriptor);
    if (terminal && j->format == FORMAT_NPY)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "npy is not for a terminal; give --output");
    if (!terminal && j->source.count > CHUNK) j->bar = (pippin_bar){.label = "embedding", .total = j->source.count};
    return write_all(j);
}

pippin_status pippin_command_embed(pippin_cli *cli) {
    job j = {.cli = cli, .output_path = "-", .options = PIPPIN_EMBED_OPTIONS_INIT};
    pippin_cli_model_options opening = {0};
    const pippin_cli_option options[] = {
        {"text", "TEXT", "A text to embed, in place of FILE; may repeat", .list = &j.source.texts},
        {"text-column", "NAME", "FILE is a table, and this column holds the texts", .text = &j.source.column},
        {"id-column", "NAME", "A column to copy into JSON Lines; may repeat", .list = &j.source.ids},
        {"output", "FILE", "Where the embeddings go (default: standard output)", .text = &j.output_path},
        {"format", "jsonl|npy", "Of the output (default: npy for FILE.npy)", .choice = &j.format, .min = FORMAT_JSONL},
        {"prompt", "TEXT", "Put this before each text, such as 'query: '", .text = &j.options.prompt},
        {"prompt-name", "NAME", "Or one of the model's own prompts (default: its default)",
         .text = &j.options.prompt_name},
        {"truncate", NULL, "Cut a text that is past the model's length, and do not fail", .flag = &j.options.truncate},
        {"normalize", NULL, "Scale each embedding to length 1, where the model does not", .flag = &j.options.normalize},
        PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli),
        PIPPIN_BATCH_OPTIONS(cli, &j.source.table),
        {"no-header", NULL, "The table's first line is data; its columns are column_1 and so on",
         .flag = &j.source.table.no_header},
        PIPPIN_CLI_TOKENIZER_OPTION(&opening),
        PIPPIN_CLI_MODEL_OPTIONS(&opening),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 1, 2);
    j.source.path = operands.count > 1 ? operands.items[1] : j.source.texts.count ? NULL : "-";
    j.options.parse_special = cli->parse_special;
    const char *extension = strrchr(j.output_path, '.');
    if (!j.format) j.format = extension && !strcasecmp(extension, ".npy") ? FORMAT_NPY : FORMAT_JSONL;
    if (j.format == FORMAT_NPY && j.source.ids.count)
        pippin_cli_wrong_usage(cli, "npy has no place for --id-column; its rows are in the order of the texts");
    if (j.options.prompt && j.options.prompt_name)
        pippin_cli_wrong_usage(cli, "give --prompt or --prompt-name, not both");
    pippin_text_source_check(cli, &j.source);

    pippin_status status = embed(&j, operands.items[0], &opening);
    pippin_bar_end(&j.bar);
    pippin_outfile_close(&j.file, false);
    pippin_buffer_free(&j.out);
    pippin_buffer_free(&j.source.rows);
    pippin_embedder_destroy(j.embedder);
    pippin_cli_close_model(j.model);
    return status == PIPPIN_ERR_CANCELLED ? pippin_fail(cli->err, status, "interrupted") : status;
}
