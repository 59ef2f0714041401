#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "report.h"
#include "screen.h"

enum { DETAIL_COLUMN = 26, LINE_WIDTH = 120 };

static bool show_progress(void *user, const char *package, const char *check) {
    (void)package;
    const char **shown = user;
    if (check != *shown && isatty(STDERR_FILENO)) {
        pippin_screen_control(stderr, PIPPIN_CLEAR_LINE);
        fprintf(stderr, "checking: %s", check);
    }
    *shown = check;
    return !pippin_cli_signal;
}

/* Breaks the line between the detail's clauses. */
static void print_detail(const char *detail) {
    for (size_t column = DETAIL_COLUMN; *detail;) {
        const char *end = strstr(detail, "; ");
        size_t size = end ? (size_t)(end - detail) + 1 : strlen(detail);
        if (column > DETAIL_COLUMN && column + size >= LINE_WIDTH) {
            printf("\n%*s", DETAIL_COLUMN, "");
            column = DETAIL_COLUMN;
        }
        column += (size_t)printf("%s%.*s", column > DETAIL_COLUMN ? " " : "", (int)size, detail);
        detail += size + (end != NULL);
    }
    putchar('\n');
}

/* Prints as many whole words as fit `width` characters, and returns the rest. */
static const char *print_cell(const char *text, size_t width, bool padded) {
    const char *end = text, *space = NULL;
    size_t used = 0, before_space = 0;
    for (; *end && *end != '\n' && used < width; used++) {
        if (*end == ' ' && used) space = end, before_space = used;
        while ((*++end & 0xc0) == 0x80) continue;
    }
    if (*end && *end != '\n' && *end != ' ' && space) end = space, used = before_space;
    printf("%.*s%*s", (int)(end - text), text, padded ? (int)(width - used) : 0, "");
    return end + (*end == '\n' || *end == ' ');
}

static void print_sides(const char *left, const char *right) {
    enum { INDENT = 6, WIDTH = (LINE_WIDTH - INDENT - 3) / 2 };
    while (*left || *right) {
        printf("%*s", INDENT, "");
        left = print_cell(left, WIDTH, true);
        fputs(*right ? " | " : " |", stdout);
        right = print_cell(right, WIDTH, false);
        putchar('\n');
    }
}

static void print_chats(const pippin_json *report, const char *package) {
    pippin_json packages = pippin_report_part(report, "packages", PIPPIN_JSON_ARRAY), chats = {0};
    for (size_t i = 0; i < packages.count; i++)
        if (!strcmp(pippin_report_text(&packages.items[i], "name"), package))
            chats = pippin_report_part(pippin_json_get(&packages.items[i], "chat"), "earliest", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < chats.count; i++) {
        printf("\n    %s\n", pippin_report_text(&chats.items[i], "question"));
        print_sides("The source:", "The package:");
        print_sides(pippin_report_text(&chats.items[i], "source"), pippin_report_text(&chats.items[i], "package"));
    }
    if (chats.count) putchar('\n');
}

static void print_report(const pippin_json *report) {
    pippin_json checks = pippin_report_part(report, "checks", PIPPIN_JSON_ARRAY);
    bool colour = !getenv("NO_COLOR");
    size_t passed = 0, failed = 0;
    const char *package = NULL;
    for (size_t i = 0; i < checks.count; i++) {
        const pippin_json *check = &checks.items[i];
        const char *owner = pippin_report_text(check, "package"), *status = pippin_report_text(check, "status");
        if (!package || strcmp(package, owner) != 0) {
            if (package) putchar('\n');
            puts(owner);
        }
        package = owner;
        bool good = !strcmp(status, "passed"), bad = !strcmp(status, "failed");
        passed += good;
        failed += bad;
        fputs("  ", stdout);
        if (colour) pippin_screen_control(stdout, good ? "\033[32m" : bad ? "\033[1;31m" : "\033[2m");
        printf("%-9s", bad ? "FAILED" : status);
        if (colour) pippin_screen_control(stdout, "\033[0m");
        printf("%-15s", pippin_report_text(check, "name"));
        print_detail(pippin_report_text(check, "detail"));
        if (!strcmp(pippin_report_text(check, "name"), "chat")) print_chats(report, package);
    }
    printf("\n%s: %zu passed, %zu failed, %zu skipped\n", failed ? "FAILED" : "OK", passed, failed,
           checks.count - passed - failed);
}

static const char *check_names(pippin_cli *cli) {
    const char *list = pippin_validate_check_name(0);
    for (size_t i = 1; pippin_validate_check_name(i); i++)
        list = pippin_cli_format(cli, "%s, %s", list, pippin_validate_check_name(i));
    return list;
}

/* Each --skip is a name, or several with commas between them. */
static void read_skips(pippin_cli *cli, const pippin_cli_list *lists, pippin_validate_options *options) {
    size_t most = 0;
    for (size_t i = 0; i < lists->count; i++) most += strlen(lists->items[i]) + 1;
    const char **names = pippin_cli_need(pippin_arena_new(&cli->arena, const char *, most));
    options->skip = names;
    for (size_t i = 0; i < lists->count; i++) {
        char *rest = pippin_cli_format(cli, "%s", lists->items[i]);
        for (const char *name; (name = strsep(&rest, ","));) {
            size_t known = 0;
            while (pippin_validate_check_name(known) && strcmp(pippin_validate_check_name(known), name) != 0) known++;
            if (!pippin_validate_check_name(known))
                pippin_cli_wrong_usage(cli, "there is no check named '%s', only %s", name, check_names(cli));
            names[options->skip_count++] = name;
        }
    }
}

pippin_status pippin_command_validate(pippin_cli *cli) {
    pippin_validate_options validate = PIPPIN_VALIDATE_OPTIONS_INIT;
    pippin_cli_model_options opening = {.math = PIPPIN_MATH_EXACT};
    pippin_cli_list skips = {0};
    int target = PIPPIN_TARGET_DEFAULT;
    const char *against = NULL, *text = NULL, *shown = NULL;
    const pippin_cli_option options[] = {
        {"against", "MODEL", "Compare logits, answers, weights and tokenizer with this source", .text = &against},
        PIPPIN_CLI_BASE_OPTION(&opening),
        {"text", "FILE", "What to run the model on (default: a built-in text)", .text = &text},
        PIPPIN_CLI_ENCODING_OPTION(cli, "--text"),
        {"tokens", "N", "How much of the text to use (default: 2048)", .size = &validate.max_tokens, .min = 1,
         .max = 1 << 24},
        {"window", "N", "Tokens in one run from an empty cache (default: 512)", .size = &validate.window, .min = 1,
         .max = INT32_MAX},
        {"max-kl", "X", "The highest mean KL divergence. This and the next four default by weight format",
         .real = &validate.max_kl, .max = 1e9},
        {"min-top1", "X", "The lowest share of positions with the same likeliest token", .real = &validate.min_top1,
         .max = 1},
        {"max-perplexity-ratio", "X", "The highest perplexity, as a multiple of the source's",
         .real = &validate.max_perplexity_ratio, .max = 1e9},
        {"max-weight-error", "X", "A weight's largest relative error beyond rounding",
         .real = &validate.max_weight_error, .max = 1e9},
        {"max-probability-difference", "X", "For a decision model", .real = &validate.max_probability_difference,
         .max = 1},
        PIPPIN_CLI_TARGET_OPTION("neural-engine also checks what keeps a package off it (default: gpu)", &target),
        {"skip", "CHECK", pippin_cli_format(cli, "Leave out checks; may repeat: %s", check_names(cli)), .list = &skips},
        {"report", NULL, "Keep the report under validation/", .flag = &validate.keep_report},
        PIPPIN_CLI_TOKENIZER_OPTION(&opening),
        PIPPIN_CLI_PACKAGE_OPTION(&opening),
        PIPPIN_CLI_SOURCE_OPTION(&opening),
        {"threads", "N", "Threads (default: one per usable core)", .integer = &opening.threads,
         .max = PIPPIN_MAX_THREADS},
        {"math", "fast|exact|fp16", "The package's arithmetic (default: exact)", .choice = &opening.math},
        {0},
    };
    const char *name = pippin_cli_parse(cli, options, 1, 1).items[0];
    if (opening.base && !against) pippin_cli_wrong_usage(cli, "--base needs --against");
    read_skips(cli, &skips, &validate);
    if (text) PIPPIN_TRY(pippin_cli_read_text(cli, text, &validate.text, &validate.text_size));
    pippin_hub_result found;
    PIPPIN_TRY(pippin_hub_locate(
        cli, &(pippin_hub_request){.name = name, .package = opening.package, .want = PIPPIN_WANT_RELEASE}, &found));
    validate.tokenizer = found.tokenizer;
    pippin_hub_request request = {.name = against, .base = opening.base, .want = PIPPIN_WANT_CHECKPOINT};
    pippin_hub_result source = {0};
    if (against) PIPPIN_TRY(pippin_hub_locate(cli, &request, &source));
    validate.against = source.path;
    validate.base = source.base;
    PIPPIN_TRY(pippin_cli_locate(cli, opening.tokenizer, PIPPIN_WANT_TOKENIZER, &validate.tokenizer));
    PIPPIN_TRY(pippin_cli_locate(cli, opening.source, PIPPIN_WANT_CHECKPOINT, &validate.source));
    validate.threads = (int)opening.threads;
    validate.math = (pippin_math)opening.math;
    validate.target = target;
    validate.progress = show_progress;
    validate.user = &shown;

    pippin_cli_catch_signals(); /* So that the compiler's scratch folder is removed. */
    bool ok;
    char *json;
    pippin_status status = pippin_validate(found.path, &validate, &ok, &json, cli->err);
    if (shown) pippin_screen_control(stderr, PIPPIN_CLEAR_LINE);
    if (pippin_cli_signal) raise(pippin_cli_signal);
    PIPPIN_TRY(status);
    PIPPIN_TRY(pippin_report_show(cli, json, print_report));
    fflush(stdout);
    return ok ? PIPPIN_OK : pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: did not pass validation", name);
}
