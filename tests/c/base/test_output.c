#include "support/check.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/output.h"

static pippin_error err;

static int enter_scratch(void **state) { return chdir(*state = scratch_create()); }

static int leave_scratch(void **state) {
    scratch_remove(*state);
    return chdir("/");
}

static void save(const char *path, const char *text) {
    assert_ok(pippin_write_file(path, text, strlen(text), &err), &err);
}

static void assert_reads(int descriptor, const char *text) {
    char got[64] = "";
    require(descriptor >= 0 && read(descriptor, got, sizeof got - 1) >= 0);
    close(descriptor);
    assert_string_equal(got, text);
}

static void assert_holds(const char *path, const char *text) { assert_reads(open(path, O_RDONLY), text); }

static size_t count_files(void) {
    pippin_arena arena = {0};
    const char **names;
    size_t count;
    assert_ok(pippin_list_folder(&arena, ".", &names, &count, &err), &err);
    pippin_arena_free(&arena);
    return count;
}

static void old_content_stays_until_the_commit(void **state) {
    (void)state;
    save("a", "old");
    require(!chmod("a", 0640));
    for (int commit = 0; commit < 2; commit++) {
        pippin_outfile file;
        assert_ok(pippin_outfile_open(&file, "a", &err), &err);
        assert_ok(pippin_outfile_write(&file, "new", 3, &err), &err);
        assert_holds("a", "old");
        if (commit) assert_ok(pippin_outfile_commit(&file, &err), &err);
        pippin_outfile_close(&file, false);
        assert_holds("a", commit ? "new" : "old");
        assert_int_equal(count_files(), 1);
    }
    struct stat info;
    require(!stat("a", &info));
    assert_int_equal(info.st_mode & 0777, 0640);
}

static void links_pipes_and_descriptors_are_written_through(void **state) {
    (void)state;
    require(!mkdir("folder", 0777) && !symlink("../a", "folder/link") && !symlink("loop", "loop"));
    save("folder/link", "made");
    save("folder/link", "replaced");
    assert_holds("a", "replaced");
    assert_fails(pippin_write_file("loop", "", 0, &err), &err, "loop: ");
    assert_fails(pippin_write_file("folder", "", 0, &err), &err, "folder: ");

    require(!mkfifo("pipe", 0600));
    int reader = open("pipe", O_RDONLY | O_NONBLOCK);
    save("pipe", "piped");
    assert_reads(reader, "piped");

    int log = open("a", O_WRONLY | O_APPEND);
    require(log >= 0);
    char name[32];
    snprintf(name, sizeof name, "/dev/fd/%d", log);
    save(name, " and more");
    close(log);
    assert_holds("a", "replaced and more");
}

static void a_partial_file_holds_whole_writes_and_is_resumed(void **state) {
    (void)state;
    pippin_outfile file, rival;
    assert_ok(pippin_outfile_resume(&file, "a", ".partial", &err), &err);
    assert_ok(pippin_outfile_write(&file, "one\n", 4, &err), &err);
    assert_fails(pippin_outfile_resume(&rival, "a", ".partial", &err), &err, "a.partial: another process");
    pippin_outfile_close(&rival, false);

    struct rlimit limit;
    require(!getrlimit(RLIMIT_FSIZE, &limit) && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    require(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){6, limit.rlim_max}));
    pippin_status status = pippin_outfile_write(&file, "two\n", 4, &err);
    require(!setrlimit(RLIMIT_FSIZE, &limit));
    assert_fails(status, &err, "a: ");
    pippin_outfile_close(&file, true);
    assert_holds("a.partial", "one\n");

    assert_ok(pippin_outfile_resume(&file, "a", ".partial", &err), &err);
    assert_int_equal(file.size, 4);
    assert_ok(pippin_outfile_truncate(&file, 2, &err), &err);
    assert_ok(pippin_outfile_write(&file, "ce\n", 3, &err), &err);
    assert_ok(pippin_outfile_commit(&file, &err), &err);
    pippin_outfile_close(&file, true);
    assert_holds("a", "once\n");
    assert_int_equal(count_files(), 1);
}

static void an_input_is_known_by_any_name(void **state) {
    (void)state;
    save("a", "same");
    save("b", "same");
    require(!symlink("a", "soft") && !link("a", "hard"));
    const char *const names[] = {"./a", "soft", "hard"};
    for (size_t i = 0; i < PIPPIN_COUNT(names); i++)
        assert_fails(pippin_check_not_input(names[i], "a", &err), &err, "would replace the input a");
    assert_ok(pippin_check_not_input("b", "a", &err), &err);
    assert_ok(pippin_check_not_input("new", "a", &err), &err);
    assert_ok(pippin_check_not_input("/dev/null", "/dev/null", &err), &err);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(old_content_stays_until_the_commit),
        IN_SCRATCH(links_pipes_and_descriptors_are_written_through),
        IN_SCRATCH(a_partial_file_holds_whole_writes_and_is_resumed),
        IN_SCRATCH(an_input_is_known_by_any_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
