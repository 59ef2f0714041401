/* A conversion over another is killed, or fails, at each of its calls that change or sync a folder. */
#include "support/check.h"

#ifdef __linux__
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "support/files.h"
#include "support/tiny_model.h"

static pippin_error err;
static int countdown; /* The call that takes it to 0 is the one. */
static bool deadly, plain_file_system;

static bool fails(void) {
    if (!countdown) return false;
    if (--countdown) return false;
    if (deadly) raise(SIGKILL);
    errno = EIO;
    return true;
}

static bool unsupported(void) {
    errno = EINVAL;
    return plain_file_system;
}

/* These take the place of libc's. */
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int rename(const char *from, const char *to) { return fails() ? -1 : REAL(rename)(from, to); }
int renameat(int a, const char *from, int b, const char *to) { return fails() ? -1 : REAL(renameat)(a, from, b, to); }
int renameat2(int a, const char *from, int b, const char *to, unsigned flags) {
    return fails() || unsupported() ? -1 : REAL(renameat2)(a, from, b, to, flags);
}
int symlinkat(const char *text, int at, const char *name) {
    return fails() || unsupported() ? -1 : REAL(symlinkat)(text, at, name);
}
int mkdirat(int at, const char *name, mode_t mode) { return fails() ? -1 : REAL(mkdirat)(at, name, mode); }
int unlinkat(int at, const char *name, int flags) { return fails() ? -1 : REAL(unlinkat)(at, name, flags); }
int remove(const char *name) { return fails() ? -1 : REAL(remove)(name); }
int fsync(int descriptor) { return fails() || descriptor < 0 ? -1 : 0; } /* No power is cut here. */
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef struct {
    char *sources[2], *folder, output[600];
    uint64_t contents[2];
} fixture;

static pippin_status convert(const fixture *f, int source) {
    pippin_convert_options options = {.size = sizeof options, .force = true, .max_context_length = 2, .threads = 1};
    char *report;
    pippin_status status = pippin_convert(f->sources[source], f->output, &options, &report, &err);
    pippin_free(report);
    return status;
}

/* A hash of the names and bytes that a reader finds. With `strict`, there must be nothing else. */
static uint64_t content_of(const char *folder, bool strict, uint64_t hash) {
    pippin_arena arena = {0};
    const char **names;
    size_t count;
    assert_ok(pippin_list_folder(&arena, folder, &names, &count, &err), &err);
    for (size_t i = 0; i < count; i++) {
        const char *path = pippin_arena_format(&arena, "%s/%s", folder, names[i]);
        struct stat info;
        require(!strict || (*names[i] != '.' && !lstat(path, &info) && !S_ISLNK(info.st_mode)));
        if (*names[i] == '.') continue;
        if (pippin_is_folder(path)) {
            hash = content_of(path, strict, hash);
            continue;
        }
        pippin_buffer bytes = {0};
        pippin_buffer_add_text(&bytes, names[i]);
        read_scratch_file(folder, names[i], &bytes);
        hash = pippin_hash(hash, bytes.data, bytes.size);
        pippin_buffer_free(&bytes);
    }
    pippin_arena_free(&arena);
    return hash;
}

/* From the first to the second, files are replaced, added and removed, at the top and in a subfolder. */
static int set_up(void **state) {
    static fixture f;
    f.folder = scratch_create();
    snprintf(f.output, sizeof f.output, "%s/a.mlpackage", f.folder);
    write_scratch_file(f.folder, "notes.txt", "mine", 4);
    for (int i = 0; i < 2; i++) {
        f.sources[i] = tiny_model_create((tiny_model_options){.seed = (uint64_t)i + 1, .layers = 1});
        write_scratch_file(f.sources[i], i ? "additional_chat_templates/tool_use.jinja" : "chat_template.jinja", "x",
                           1);
        write_scratch_file(f.sources[i], "LICENSE", i ? "2" : "1", 1);
        assert_ok(convert(&f, i), &err);
        f.contents[i] = content_of(f.folder, true, 0);
    }
    *state = &f;
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    scratch_remove(f->sources[0]);
    scratch_remove(f->sources[1]);
    scratch_remove(f->folder);
    return 0;
}

static bool is_new(const fixture *f, bool strict) {
    uint64_t content = content_of(f->folder, strict, 0);
    require(content == f->contents[0] || content == f->contents[1]);
    return content == f->contents[1];
}

/* False when the conversion has fewer steps. */
static bool stop_at(const fixture *f, int step) {
    pid_t child = fork();
    if (!child) {
        countdown = step;
        convert(f, 1);
        _exit(!countdown);
    }
    int status;
    require(child > 0 && waitpid(child, &status, 0) == child);
    require(WIFEXITED(status) || (deadly && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

/* The next conversion tidies up, even one that goes no further. */
static void tidy(const fixture *f) {
    pippin_convert_options options = {.size = sizeof options, .max_context_length = 1 << 30, .threads = 1};
    char *report;
    assert_fails(pippin_convert(f->sources[0], f->output, &options, &report, &err), &err, "limit");
}

static void stop_at_each_step(const fixture *f) {
    int seen[2] = {0};
    assert_ok(convert(f, 0), &err);
    for (int step = 1; stop_at(f, step); step++) {
        bool at_once = deadly && !plain_file_system, shown = at_once && is_new(f, false);
        if (at_once) {
            pippin_model *model = tiny_model_open(f->folder, &(pippin_model_options){sizeof(pippin_model_options), 1});
            const pippin_chat *chat;
            assert_ok(pippin_model_chat(model, &chat, &err), &err);
            pippin_model_close(model);
        }
        tidy(f);
        bool kept = is_new(f, true);
        require(!at_once || kept == shown);
        seen[kept]++;
        if (kept) assert_ok(convert(f, 0), &err);
    }
    require(is_new(f, true) && seen[0] > 10 && seen[1] > 10);
}

static void a_kill_leaves_the_old_release_or_the_new(void **state) {
    deadly = true, plain_file_system = false;
    stop_at_each_step(*state);
}

static void without_links_or_exchange_the_next_run_restores_one(void **state) {
    deadly = true, plain_file_system = true;
    stop_at_each_step(*state);
}

static void a_failing_disk_loses_neither(void **state) {
    deadly = false, plain_file_system = false;
    stop_at_each_step(*state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_leaves_the_old_release_or_the_new),
        cmocka_unit_test(without_links_or_exchange_the_next_run_restores_one),
        cmocka_unit_test(a_failing_disk_loses_neither),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
#else
int main(void) { return 77; }
#endif
