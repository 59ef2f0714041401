/* Finds and reads a model's parts. Releases ship any of the forms, whichever their manifest names. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "conventions/link.h"
#include "conventions/packages.h"
#include "formats/package.h"
#include "formats/package_zip.h"

static const char *const extensions[] = {".mlpackage", ".mlmodelc", ".mlpackage.zip", ".mlmodelc.zip"};

/* A part may be read once for each function, and its weights are to be mapped once. */
typedef struct pippin_unpacked {
    struct pippin_unpacked *next;
    const char *archive;
    pippin_unzipped files;
} unpacked;

static bool find_part(const char *folder, const char *stem, char path[PATH_MAX]) {
    for (size_t i = 0; i < PIPPIN_COUNT(extensions); i++)
        if (snprintf(path, PATH_MAX, "%s/%s%s", folder, stem, extensions[i]) < PATH_MAX &&
            (pippin_ends_with(path, ".zip") ? pippin_is_file : pippin_is_folder)(path))
            return true;
    return false;
}

bool pippin_part_exists(const char *folder, const char *stem) { return find_part(folder, stem, (char[PATH_MAX]){0}); }

static pippin_status read_zipped(pippin_linker *linker, const char *archive) {
    unpacked *part = linker->unpacked;
    while (part && strcmp(part->archive, archive) != 0) part = part->next;
    if (!part) {
        if (!(part = pippin_arena_new(&linker->graph->arena, unpacked, 1))) return pippin_fail_nomem(linker->err);
        *part = (unpacked){.next = linker->unpacked, .archive = archive};
        linker->unpacked = part;
        PIPPIN_TRY(pippin_package_unzip(&linker->graph->arena, archive, &part->files, linker->err));
    }
    pippin_status status = pippin_package_read_into(linker->graph, part->files.package, linker->err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(linker->err, status, "%s, once unpacked", archive);
}

pippin_status pippin_part_read(pippin_linker *linker, const char *stem, pippin_part *out) {
    pippin_graph *graph = linker->graph;
    pippin_error *err = linker->err;
    char path[PATH_MAX];
    if (!stem) return pippin_fail_nomem(err);
    if (!pippin_path_stays_inside(stem))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the part %s is outside its folder", linker->folder, stem);
    if (!find_part(linker->folder, stem, path))
        return pippin_fail(err, PIPPIN_ERR_IO, "%s: the part %s is there neither as .mlmodelc nor as .mlpackage",
                           linker->folder, stem);
    *out = (pippin_part){.name = stem, .path = pippin_arena_copy(&graph->arena, path, strlen(path))};
    if (!out->path) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_ends_with(path, ".zip") ? read_zipped(linker, out->path)
                                              : pippin_package_read_into(graph, out->path, err));
    out->function = pippin_graph_function(graph, NULL);
    pippin_status status = pippin_check_plain(graph->functions, graph->function_count, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

void pippin_linker_close(pippin_linker *linker) {
    for (; linker->unpacked; linker->unpacked = linker->unpacked->next)
        if (linker->unpacked->files.folder) pippin_remove_tree(linker->unpacked->files.folder);
}
