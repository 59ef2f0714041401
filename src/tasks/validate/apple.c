/* What only Apple's tools and devices can say. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "formats/compiled.h"
#include "tasks/validate/validation.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron()) /* A shared library cannot link to the variable. */
#endif

enum { MAX_COMPILE_SECONDS = 3600, MAX_LOG_SHOWN = 600 };

static pippin_status find_xcrun(pippin_arena *arena, const char **out, pippin_error *err) {
    const char *rest = getenv("PATH");
    for (; rest && *rest; rest += *rest == ':') {
        int size = (int)strcspn(rest, ":");
        if (!(*out = pippin_arena_format(arena, "%.*s/xcrun", size, rest))) return pippin_fail_nomem(err);
        if (size && pippin_is_file(*out) && !access(*out, X_OK)) return PIPPIN_OK;
        rest += size;
    }
    *out = NULL;
    return PIPPIN_OK;
}

static pippin_status spawn(const char *const *arguments, const char *log, pid_t *child, pippin_error *err) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions)) return pippin_fail_nomem(err);
    int code = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!code) code = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!code) code = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!code) code = posix_spawn(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code ? pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", arguments[0], strerror(code)) : PIPPIN_OK;
}

static pippin_status wait_for(const pippin_validation *v, pid_t child, int *result, pippin_error *err) {
    pippin_status status = PIPPIN_OK;
    for (double start = pippin_seconds(); status == PIPPIN_OK;) {
        pid_t ended = waitpid(child, result, WNOHANG);
        if (ended == child) return PIPPIN_OK;
        if (ended < 0) return pippin_fail(err, PIPPIN_ERR_IO, "waiting for xcrun: %s", strerror(errno));
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        status =
            pippin_seconds() - start < MAX_COMPILE_SECONDS
                ? pippin_check_tick(v, err)
                : pippin_fail(err, PIPPIN_ERR_LIMIT, "Apple's compiler took more than %d seconds", MAX_COMPILE_SECONDS);
    }
    kill(child, SIGKILL);
    while (waitpid(child, result, 0) < 0 && errno == EINTR) continue;
    return status;
}

static pippin_status compile_into(pippin_validation *v, const char *xcrun, const char *scratch, pippin_error *err) {
    const pippin_minimum_os *system = v->graph ? pippin_minimum_os_of(v->graph) : NULL;
    const char *log = pippin_arena_format(v->arena, "%s/log", scratch);
    const char *package = pippin_arena_format(v->arena, "%s%s", v->path[0] == '-' ? "./" : "", v->path);
    const char *target = pippin_arena_format(v->arena, "%d.0", system ? system->macos : 0);
    if (!log || !package || !target) return pippin_fail_nomem(err);
    const char *arguments[] = {
        xcrun,   "coremlcompiler",      "compile", package, scratch, system ? "--platform" : NULL,
        "macOS", "--deployment-target", target,    NULL};
    pid_t child;
    int result;
    PIPPIN_TRY(spawn(arguments, log, &child, err));
    PIPPIN_TRY(wait_for(v, child, &result, err));
    if (WIFEXITED(result) && !WEXITSTATUS(result)) {
        pippin_check_note(v, "Apple's compiler accepts it%s%s", system ? " for macOS " : "", system ? target : "");
        return PIPPIN_OK;
    }
    char said[MAX_LOG_SHOWN + 1] = {0};
    FILE *file = fopen(log, "re");
    if (file) {
        size_t size = fread(said, 1, MAX_LOG_SHOWN, file);
        while (size && said[size - 1] == '\n') said[--size] = 0;
        fclose(file);
    }
    /* Every Mac has xcrun, but only Xcode brings the compiler. */
    if (strstr(said, "unable to find utility") || strstr(said, "invalid active developer path") ||
        strstr(said, "No developer tools"))
        return pippin_check_skip(v, "Apple's compiler was not checked: it needs Xcode");
    pippin_check_fault(v, "Apple's compiler ended with %s %d: %s", WIFEXITED(result) ? "status" : "signal",
                       WIFEXITED(result) ? WEXITSTATUS(result) : WTERMSIG(result), said);
    return PIPPIN_OK;
}

static pippin_status compile(pippin_validation *v, pippin_error *err) {
    const char *xcrun, *temporary = getenv("TMPDIR");
    if (pippin_is_compiled(v->path)) return pippin_check_skip(v, "it is compiled already");
    PIPPIN_TRY(find_xcrun(v->arena, &xcrun, err));
    if (!xcrun) return pippin_check_skip(v, "Apple's compiler was not checked: there is no xcrun here");
    char *scratch =
        pippin_arena_format(v->arena, "%s/pippin-compile-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!scratch) return pippin_fail_nomem(err);
    if (!mkdtemp(scratch)) return pippin_fail(err, PIPPIN_ERR_IO, "%s: %s", scratch, strerror(errno));
    pippin_status status = compile_into(v, xcrun, scratch, err);
    pippin_remove_tree(scratch);
    return status;
}

pippin_status pippin_check_compile(pippin_validation *v, pippin_error *err) {
    PIPPIN_TRY(compile(v, err));
    pippin_check_note(v, "Apple's runtime and devices were not checked");
    bool unchecked = v->graph && v->options->target != PIPPIN_TARGET_NEURAL_ENGINE;
    return unchecked ? pippin_note_neural_engine(v, err) : PIPPIN_OK;
}
