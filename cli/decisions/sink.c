#include "decisions/sink.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decisions/batch.h"
#include "decisions/printable.h"

static bool is_open_as(const struct stat *file, int descriptor) {
    struct stat other;
    return !fstat(descriptor, &other) && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static pippin_status open_file(pippin_sink *sink, const char *path, const struct stat *old) {
    pippin_cli *cli = sink->cli;
    char *target = old ? realpath(path, NULL) : NULL; /* So that a link stays a link. */
    sink->path = pippin_cli_format(cli, "%s", target ? target : path);
    free(target);
    const char *partial = pippin_cli_format(cli, "%s.%ld.partial", sink->path, (long)getpid());
    sink->file = fopen(partial, "wx");
    if (!sink->file) return pippin_cli_fail_errno(cli, path);
    sink->partial = partial;
    if (old && fchmod(fileno(sink->file), old->st_mode & 0777)) return pippin_cli_fail_errno(cli, path);
    return PIPPIN_OK;
}

pippin_status pippin_sink_open(pippin_sink *sink, pippin_cli *cli, const char *path, int input) {
    *sink = (pippin_sink){cli, stdout, "standard output"};
    struct stat old;
    bool named = path && strcmp(path, "-") != 0, exists = named && !stat(path, &old);
    if (named && !(exists && is_open_as(&old, STDOUT_FILENO))) {
        if (!exists) return open_file(sink, path, NULL);
        if (S_ISREG(old.st_mode) && is_open_as(&old, input))
            return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: the results would replace the input", path);
        if (S_ISREG(old.st_mode)) return open_file(sink, path, &old);
        sink->path = path; /* A device or a pipe must not be renamed over. */
        sink->file = fopen(path, "w");
        if (!sink->file) return pippin_cli_fail_errno(cli, path);
    }
    sink->terminal = isatty(sink->file == stdout ? STDOUT_FILENO : fileno(sink->file));
    return PIPPIN_OK;
}

pippin_status pippin_sink_write(pippin_sink *sink, pippin_buffer *text) {
    PIPPIN_TRY(pippin_buffer_status(text, sink->cli->err));
    if (sink->terminal) {
        pippin_buffer raw = *text;
        *text = (pippin_buffer){0};
        pippin_add_printable(text, raw.data, raw.size, true);
        pippin_buffer_free(&raw);
        PIPPIN_TRY(pippin_buffer_status(text, sink->cli->err));
        pippin_batch_clear_progress();
    }
    if (fwrite(pippin_buffer_text(text), 1, text->size, sink->file) != text->size || fflush(sink->file))
        return pippin_cli_fail_errno(sink->cli, sink->path);
    pippin_buffer_truncate(text, 0);
    return PIPPIN_OK;
}

pippin_status pippin_sink_finish(pippin_sink *sink) {
    if (!sink->partial) return PIPPIN_OK;
    if (fsync(fileno(sink->file)) || rename(sink->partial, sink->path))
        return pippin_cli_fail_errno(sink->cli, sink->path);
    sink->partial = NULL;
    return PIPPIN_OK;
}

void pippin_sink_close(pippin_sink *sink, bool keep) {
    if (sink->file && sink->file != stdout) fclose(sink->file);
    if (sink->partial && keep) pippin_note_printable("the finished rows are in %s", sink->partial);
    if (sink->partial && !keep) unlink(sink->partial);
}
