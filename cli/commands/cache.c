#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/weight_cache.h"
#include "commands/commands.h"
#include "options.h"
#include "screen.h"

typedef struct {
    pippin_weight_cache cache;
    pippin_cached_weights *files;
    size_t count;
    uint64_t bytes;
} listing;

static time_t seconds_of(const pippin_cached_weights *file) { return (time_t)(file->used / 1000000000); }

static pippin_status print_json(pippin_cli *cli, const listing *found, bool cleared) {
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "folder", found->cache.path);
    pippin_json_put_int(&json, "limit_bytes", (int64_t)pippin_min(found->cache.limit, INT64_MAX));
    pippin_json_put_int(&json, "bytes", (int64_t)found->bytes);
    pippin_json_begin_array(&json, cleared ? "removed" : "files");
    for (const pippin_cached_weights *file = found->files; file < found->files + found->count; file++) {
        pippin_json_begin_object(&json, NULL);
        pippin_json_put_string(&json, "name", file->name);
        pippin_json_put_string(&json, "source", *file->source ? file->source : NULL);
        pippin_json_put_int(&json, "bytes", (int64_t)file->bytes);
        pippin_json_put_int(&json, "last_used", seconds_of(file));
        pippin_json_end_object(&json);
    }
    pippin_json_end_array(&json);
    pippin_json_end_object(&json);
    return pippin_cli_print_buffer(cli, &text);
}

static void print_text(const listing *found, bool cleared) {
    char size[16], limit[16], day[32] = "";
    pippin_screen_guard_report();
    for (const pippin_cached_weights *file = found->files; file < found->files + found->count; file++) {
        struct tm when;
        if (localtime_r(&(time_t){seconds_of(file)}, &when)) strftime(day, sizeof day, "%Y-%m-%d %H:%M", &when);
        const char *source = file->partial ? "(unfinished)" : *file->source ? file->source : "(damaged)";
        printf("%9s  %s  %s\n", pippin_cli_size_text(file->bytes, size), day, source);
    }
    pippin_cli_size_text(found->bytes, size);
    if (cleared)
        printf("Removed %s from %s\n", size, found->cache.path);
    else
        printf("%s of at most %s in %s\n", size, pippin_cli_size_text(found->cache.limit, limit), found->cache.path);
}

static pippin_status visit(pippin_cli *cli, listing *found, bool clear) {
    PIPPIN_TRY(pippin_weight_cache_open(&found->cache, false, cli->err));
    PIPPIN_TRY(pippin_weight_cache_list(&found->cache, &cli->arena, &found->files, &found->count, cli->err));
    for (size_t i = 0; i < found->count; i++) {
        found->bytes += found->files[i].bytes;
        if (clear) PIPPIN_TRY(pippin_weight_cache_remove(&found->cache, found->files[i].name, cli->err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_command_cache(pippin_cli *cli) {
    pippin_cli_list words = pippin_cli_parse(cli, (const pippin_cli_option[]){{0}}, 0, 1);
    const char *action = words.count ? words.items[0] : "list";
    bool clear = !strcmp(action, "clear");
    if (!clear && strcmp(action, "list") != 0) pippin_cli_wrong_usage(cli, "'%s' is neither list nor clear", action);
    listing found = {.files = &(pippin_cached_weights){0}};
    PIPPIN_TRY(pippin_weight_cache_find(&cli->arena, &found.cache, cli->err));
    if (!found.cache.path)
        return pippin_fail(cli->err, PIPPIN_ERR_IO,
                           "there is no cache, since neither HOME nor PIPPIN_CACHE_DIR is set");
    pippin_status status = pippin_is_folder(found.cache.path) ? visit(cli, &found, clear) : PIPPIN_OK;
    pippin_weight_cache_close(&found.cache);
    PIPPIN_TRY(status);
    if (cli->json) return print_json(cli, &found, clear);
    print_text(&found, clear);
    return PIPPIN_OK;
}
