#include <stdio.h>

#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "report.h"

static void print_profile(const char *name, const pippin_json *phase) {
    double total = pippin_report_number(phase, "seconds");
    if (total <= 0) return;
    printf("\n%s, %.1f ms\n", name, 1e3 * total);
    pippin_json ops = pippin_report_part(phase, "ops", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < ops.count; i++) {
        double seconds = pippin_report_number(&ops.items[i], "seconds");
        printf("  %-28s %8.0f calls %10.2f ms %5.1f%%\n", pippin_report_text(&ops.items[i], "op"),
               pippin_report_number(&ops.items[i], "calls"), 1e3 * seconds, 100 * seconds / total);
    }
}

static void print_report(const pippin_json *report) {
    double prefill = pippin_report_number(report, "prefill_tokens_per_second");
    double decode = pippin_report_number(report, "decode_tokens_per_second");
    double block = pippin_report_number(report, "block_seconds"), depth = pippin_report_number(report, "depth");
    char size[16];
    printf("kernels      %s, %.0f threads\n", pippin_report_text(report, "kernels"),
           pippin_report_number(report, "threads"));
    if (depth > 0) printf("depth        %.0f tokens in the cache\n", depth);
    if (prefill > 0)
        printf("prefill      %.1f tokens/s over %.0f\n", prefill, pippin_report_number(report, "prompt_tokens"));
    if (decode > 0)
        printf("decode       %.1f tokens/s over %.0f\n", decode, pippin_report_number(report, "new_tokens"));
    if (block > 0) printf("block of 8   %.2f ms\n", 1e3 * block);
    printf("load         %.2f s\n", pippin_report_number(report, "load_seconds"));
    printf("peak memory  %s\n", pippin_cli_size_text((uint64_t)pippin_report_number(report, "peak_rss_bytes"), size));
    pippin_json phases = pippin_report_part(report, "profile", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < phases.count; i++) print_profile(phases.members[i].key, &phases.members[i].value);
}

pippin_status pippin_command_bench(pippin_cli *cli) {
    pippin_cli_model_options opening = {0};
    pippin_bench_options bench = PIPPIN_BENCH_OPTIONS_INIT;
    int64_t prompt_tokens = (int64_t)bench.prompt_tokens, new_tokens = (int64_t)bench.new_tokens, depth = 0;
    int64_t warmups = (int64_t)bench.warmups, repeats = (int64_t)bench.repeats;
    const pippin_cli_option options[] = {
        {"prompt-tokens", "N", "Tokens to prefill; 0 skips (default: 512)", .integer = &prompt_tokens,
         .max = INT32_MAX},
        {"new-tokens", "N", "Tokens to decode; 0 skips (default: 128)", .integer = &new_tokens, .max = INT32_MAX},
        {"depth", "N", "Tokens already in the cache (default: 0)", .integer = &depth, .max = INT32_MAX},
        {"warmups", "N", "Short untimed runs (default: 1)", .integer = &warmups, .max = 1000},
        {"repeats", "N", "Timed runs; the median counts (default: 3)", .integer = &repeats, .min = 1, .max = 1000},
        {"profile", NULL, "Also time every kind of op", .flag = &bench.profile},
        PIPPIN_CLI_MODEL_OPTIONS(&opening),
        {0},
    };
    const char *name = pippin_cli_parse(cli, options, 1, 1).items[0];
    bench.prompt_tokens = (size_t)prompt_tokens;
    bench.new_tokens = (size_t)new_tokens;
    bench.depth = (size_t)depth;
    bench.warmups = (size_t)warmups;
    bench.repeats = (size_t)repeats;
    pippin_model *model;
    PIPPIN_TRY(pippin_cli_open_model(cli, name, &opening, &model));
    char *json;
    pippin_status status = pippin_bench(model, &bench, &json, cli->err);
    pippin_model_close(model);
    return status == PIPPIN_OK ? pippin_report_show(cli, json, print_report) : status;
}
