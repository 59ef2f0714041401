#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "report.h"

enum { PREFILL = 1 << 0, BLOCK = 1 << 1, DECODE = 1 << 2, NOT_GIVEN = -1 };
static const char *const PHASE_NAMES[] = {"prefill", "block", "decode"};

static void print_op(const pippin_json *op, double total) {
    double seconds = pippin_report_number(op, "seconds"), share = pippin_report_number(op, "share_of_limit");
    printf("  %-20s %6.0f calls %9.2f ms %5.1f%%", pippin_report_text(op, "op"), pippin_report_number(op, "calls"),
           1e3 * seconds, 100 * seconds / total);
    if (share > 0)
        printf(" %7.1f GOP/s %6.1f GB/s %4.0f%% of the %s limit",
               pippin_report_number(op, "operations") / seconds / 1e9,
               pippin_report_number(op, "bytes") / seconds / 1e9, 100 * share, pippin_report_text(op, "limit"));
    putchar('\n');
}

static void print_profile(const char *name, const pippin_json *phase) {
    double total = pippin_report_number(phase, "seconds"), rest = total;
    if (total <= 0) return;
    printf("\n%s, %.1f ms, %.0f%% of the limits\n", name, 1e3 * total,
           100 * pippin_report_number(phase, "share_of_limit"));
    pippin_json ops = pippin_report_part(phase, "ops", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < ops.count; i++) {
        print_op(&ops.items[i], total);
        rest -= pippin_report_number(&ops.items[i], "seconds");
    }
    printf("  %-33s %9.2f ms %5.1f%%\n", "(between ops)", 1e3 * rest, 100 * rest / total);
}

static void print_kernels(const pippin_json *report) {
    printf("kernels      %s, %.0f threads\n", pippin_report_text(report, "kernels"),
           pippin_report_number(report, "threads"));
}

static void print_rates(const pippin_json *limits) {
    pippin_json streams = pippin_report_part(limits, "read_by_streams", PIPPIN_JSON_OBJECT);
    printf("read limit   %.1f GB/s (by streams a thread", pippin_report_number(limits, "read_bytes_per_second") / 1e9);
    for (size_t i = 0; i < streams.count; i++)
        printf(", %s: %.1f", streams.members[i].key, pippin_report_number(&streams, streams.members[i].key) / 1e9);
    printf(")\nint8 limit   %.0f GOP/s\n", pippin_report_number(limits, "int8_operations_per_second") / 1e9);
    printf("fp32 limit   %.0f GFLOP/s\n", pippin_report_number(limits, "fp32_operations_per_second") / 1e9);
}

static void print_limits(const pippin_json *limits) {
    print_kernels(limits);
    print_rates(limits);
}

static void print_report(const pippin_json *report) {
    double prefill = pippin_report_number(report, "prefill_tokens_per_second");
    double decode = pippin_report_number(report, "decode_tokens_per_second");
    double block = pippin_report_number(report, "block_seconds"), depth = pippin_report_number(report, "depth");
    char size[16];
    print_kernels(report);
    if (pippin_report_part(report, "random_weights", PIPPIN_JSON_BOOL).boolean) puts("weights      random");
    if (depth > 0) printf("depth        %.0f tokens in the cache\n", depth);
    if (prefill > 0)
        printf("prefill      %.1f tokens/s over %.0f\n", prefill, pippin_report_number(report, "prompt_tokens"));
    if (decode > 0)
        printf("decode       %.1f tokens/s over %.0f\n", decode, pippin_report_number(report, "new_tokens"));
    if (block > 0) printf("block of 8   %.2f ms\n", 1e3 * block);
    if (pippin_json_is_set(pippin_json_get(report, "draft_seconds")))
        printf("draft        %.2f ms\n", 1e3 * pippin_report_number(report, "draft_seconds"));
    printf("load         %.2f s\n", pippin_report_number(report, "load_seconds"));
    printf("peak memory  %s\n", pippin_cli_size_text((uint64_t)pippin_report_number(report, "peak_rss_bytes"), size));
    pippin_json limits = pippin_report_part(report, "limits", PIPPIN_JSON_OBJECT);
    if (limits.count) print_rates(&limits);
    pippin_json phases = pippin_report_part(report, "profile", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < phases.count; i++) print_profile(phases.members[i].key, &phases.members[i].value);
}

static unsigned parse_phases(const pippin_cli *cli, const char *list) {
    unsigned phases = 0;
    for (const char *name = list;; name++) {
        size_t length = strcspn(name, ","), i = 0;
        while (i < PIPPIN_COUNT(PHASE_NAMES) && (strncmp(name, PHASE_NAMES[i], length) != 0 || PHASE_NAMES[i][length]))
            i++;
        if (i == PIPPIN_COUNT(PHASE_NAMES))
            pippin_cli_wrong_usage(cli, "--phases takes prefill, block and decode between commas, not '%s'", list);
        phases |= 1u << i;
        name += length;
        if (!*name) return phases;
    }
}

/* A default shrinks to the room in the context. Without any room it stays, for the library to refuse. */
static size_t token_count(int64_t given, size_t usual, size_t context, size_t depth) {
    if (given != NOT_GIVEN) return (size_t)given;
    return context > depth ? pippin_min(usual, context - depth) : usual;
}

pippin_status pippin_command_bench(pippin_cli *cli) {
    pippin_cli_model_options opening = {0};
    pippin_bench_options bench = PIPPIN_BENCH_OPTIONS_INIT;
    int64_t prompt_tokens = NOT_GIVEN, new_tokens = NOT_GIVEN;
    const char *phase_list = "prefill,block,decode";
    const pippin_cli_option options[] = {
        {"phases", "LIST", "Which to run (default: prefill,block,decode)", .text = &phase_list},
        {"prompt-tokens", "N", "Tokens to prefill; 0 skips (default: 512, or what fits)", .integer = &prompt_tokens,
         .max = INT32_MAX},
        {"new-tokens", "N", "Tokens to decode; 0 skips (default: 128, or what fits)", .integer = &new_tokens,
         .max = INT32_MAX},
        {"depth", "N", "Tokens already in the cache (default: 0)", .size = &bench.depth, .max = INT32_MAX},
        {"warmups", "N", "Short untimed runs (default: 1)", .size = &bench.warmups, .max = 1000},
        {"repeats", "N", "Timed runs; the median counts (default: 3)", .size = &bench.repeats, .min = 1, .max = 1000},
        {"profile", NULL, "Also time every kind of op, against the limits", .flag = &bench.profile},
        {"limits", NULL, "Measure this machine's limits; needs no MODEL", .flag = &bench.limits},
        {"random-weights", NULL, "Make up the weights; MODEL need only be a config.json",
         .flag = &opening.random_weights},
        PIPPIN_CLI_DRAFT_OPTIONS(&opening, "none"),
        PIPPIN_CLI_MODEL_OPTIONS(&opening),
        {0},
    };
    pippin_cli_list names = pippin_cli_parse(cli, options, 0, 1);
    unsigned phases = parse_phases(cli, phase_list);
    char *json;
    if (!names.count) {
        if (!bench.limits || bench.profile || opening.device) pippin_cli_wrong_usage(cli, "MODEL is missing");
        PIPPIN_TRY(pippin_bench_limits((int)opening.threads, &json, cli->err));
        return pippin_report_show(cli, json, print_limits);
    }
    bench.limits |= bench.profile;
    bench.skip_block = !(phases & BLOCK);
    if (opening.random_weights) opening.want = PIPPIN_WANT_TOKENIZER;
    pippin_model *model;
    PIPPIN_TRY(pippin_cli_open_model(cli, names.items[0], &opening, &model));
    size_t context = pippin_model_describe(model)->context;
    bench.prompt_tokens = phases & PREFILL ? token_count(prompt_tokens, bench.prompt_tokens, context, bench.depth) : 0;
    bench.new_tokens = phases & DECODE ? token_count(new_tokens, bench.new_tokens, context, bench.depth) : 0;
    pippin_status status = pippin_bench(model, &bench, &json, cli->err);
    pippin_cli_close_model(model);
    return status == PIPPIN_OK ? pippin_report_show(cli, json, print_report) : status;
}
