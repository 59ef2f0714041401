#include "decisions/sink.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "decisions/batch.h"
#include "screen.h"

static const char *const SUFFIXES[] = {".partial", ".journal"};

pippin_status pippin_sink_check_input(pippin_cli *cli, const char *path, const char *input) {
    for (size_t i = 0; i < PIPPIN_COUNT(SUFFIXES) && strcmp(path, "-") != 0; i++)
        PIPPIN_TRY(pippin_check_not_input(pippin_cli_format(cli, "%s%s", path, SUFFIXES[i]), input, cli->err));
    return pippin_check_not_input(path, input, cli->err);
}

/* False if the partial file could not be moved. Its journal may be missing. */
static bool move_partial(pippin_cli *cli, const char *from, const char *to) {
    for (size_t i = 0; i < PIPPIN_COUNT(SUFFIXES); i++)
        if (rename(pippin_cli_format(cli, "%s%s", from, SUFFIXES[i]), pippin_cli_format(cli, "%s%s", to, SUFFIXES[i])))
            return i > 0;
    return true;
}

static pippin_status set_aside(pippin_sink *sink) {
    pippin_cli *cli = sink->cli;
    const char *path = pippin_cli_format(cli, "%s", sink->file.path), *aside;
    unsigned number = 1;
    do aside = pippin_cli_format(cli, "%s.%u", path, number++);
    while (!access(pippin_cli_format(cli, "%s%s", aside, SUFFIXES[0]), F_OK));
    if (!move_partial(cli, path, aside)) return pippin_cli_fail_errno(cli, sink->file.partial);
    sink->set_aside = aside;
    pippin_outfile_close(&sink->file, true);
    return pippin_outfile_resume(&sink->file, path, SUFFIXES[0], cli->err);
}

pippin_status pippin_sink_open(pippin_sink *sink, pippin_cli *cli, const char *path, bool resume) {
    *sink = (pippin_sink){.cli = cli};
    PIPPIN_TRY(pippin_outfile_resume(&sink->file, strcmp(path, "-") ? path : "/dev/fd/1", SUFFIXES[0], cli->err));
    sink->terminal = isatty(sink->file.descriptor);
    if (resume && !sink->file.partial)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: --resume needs a regular file", path);
    sink->replaying = sink->file.size > 0; /* So that closing keeps it. */
    if (resume && !sink->replaying) pippin_note_printable("%s: nothing to resume, so every row is answered", path);
    if (resume || !sink->replaying) return PIPPIN_OK;
    PIPPIN_TRY(set_aside(sink));
    sink->replaying = false;
    return PIPPIN_OK;
}

pippin_status pippin_sink_refuse(const pippin_sink *sink, const char *what) {
    return pippin_fail(sink->cli->err, PIPPIN_ERR_ARGUMENT,
                       "%s: cannot resume: %s changed; without --resume, every row is answered anew",
                       sink->file.partial, what);
}

static bool read_at(const pippin_outfile *file, uint64_t offset, void *data, size_t size) {
    return pread(file->descriptor, data, size, (off_t)offset) == (ssize_t)size;
}

pippin_status pippin_sink_begin(pippin_sink *sink, const pippin_fingerprint *fingerprint) {
    pippin_error *err = sink->cli->err;
    PIPPIN_TRY(pippin_outfile_resume(&sink->journal, sink->file.path, SUFFIXES[1], err));
    if (!sink->replaying) {
        PIPPIN_TRY(pippin_outfile_truncate(&sink->journal, 0, err));
        return pippin_outfile_write(&sink->journal, fingerprint, sizeof *fingerprint, err);
    }
    pippin_fingerprint old;
    if (!read_at(&sink->journal, 0, &old, sizeof old)) return pippin_sink_refuse(sink, "its journal has");
    if (old.table != fingerprint->table) return pippin_sink_refuse(sink, "the table has");
    if (old.questions != fingerprint->questions) return pippin_sink_refuse(sink, "the questions have");
    if (old.options != fingerprint->options) return pippin_sink_refuse(sink, "the options have");
    sink->replayed_journal = sizeof old;
    return PIPPIN_OK;
}

/* After a power cut either file may be the longer, and may end in anything. */
static bool is_whole(const pippin_sink *sink, const pippin_journal_entry *entry) {
    uint64_t hash = PIPPIN_HASH_START;
    for (uint64_t at = 0, size; at < entry->text_size; at += size) {
        char block[1 << 14];
        size = pippin_min(entry->text_size - at, sizeof block);
        if (!read_at(&sink->file, sink->replayed + at, block, size)) return false;
        hash = pippin_hash(hash, block, size);
    }
    return hash == entry->text_hash;
}

pippin_status pippin_sink_replay(pippin_sink *sink, pippin_journal_entry *entry, bool *found) {
    *found = sink->replaying && read_at(&sink->journal, sink->replayed_journal, entry, sizeof *entry) &&
             is_whole(sink, entry);
    if (*found) {
        sink->replayed += entry->text_size;
        sink->replayed_journal += sizeof *entry;
        sink->answered |= entry->answered != 0;
    }
    if (*found || !sink->replaying) return PIPPIN_OK;
    PIPPIN_TRY(pippin_outfile_truncate(&sink->journal, sink->replayed_journal, sink->cli->err));
    PIPPIN_TRY(pippin_outfile_truncate(&sink->file, sink->replayed, sink->cli->err));
    sink->replaying = false;
    return PIPPIN_OK;
}

pippin_status pippin_sink_write(pippin_sink *sink, pippin_buffer *text, pippin_journal_entry entry) {
    pippin_error *err = sink->cli->err;
    if (sink->terminal) {
        pippin_buffer raw = *text;
        *text = (pippin_buffer){0};
        pippin_add_printable(text, raw.data, raw.size, true);
        pippin_buffer_free(&raw);
        PIPPIN_TRY(pippin_buffer_status(text, err));
        pippin_batch_clear_progress();
    }
    PIPPIN_TRY(pippin_outfile_write(&sink->file, text->data, text->size, err));
    sink->answered |= entry.answered != 0;
    entry.text_size = text->size;
    entry.text_hash = pippin_hash(PIPPIN_HASH_START, text->data, text->size);
    pippin_buffer_truncate(text, 0);
    return sink->file.partial ? pippin_outfile_write(&sink->journal, &entry, sizeof entry, err) : PIPPIN_OK;
}

pippin_status pippin_sink_finish(pippin_sink *sink) {
    if (sink->answered || !sink->file.partial || !pippin_is_file(sink->file.path))
        return pippin_outfile_commit(&sink->file, sink->cli->err);
    pippin_note_printable("nothing was answered, so %s stays as it was", sink->file.path);
    return PIPPIN_OK;
}

void pippin_sink_close(pippin_sink *sink) {
    bool keep = sink->file.partial && (sink->answered || sink->replaying);
    if (keep && !sink->replaying)
        pippin_note_printable("the finished rows are in %s; the same command with --resume does the rest",
                              sink->file.partial);
    const char *path = sink->file.path ? pippin_cli_format(sink->cli, "%s", sink->file.path) : NULL;
    pippin_outfile_close(&sink->journal, keep && sink->journal.size);
    pippin_outfile_close(&sink->file, keep);
    if (sink->set_aside && (sink->answered || !path || !move_partial(sink->cli, sink->set_aside, path)))
        pippin_note_printable("the rows of an earlier, unfinished run are in %s%s", sink->set_aside, SUFFIXES[0]);
}
