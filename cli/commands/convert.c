#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "progress.h"
#include "report.h"

static bool show_progress(void *user, pippin_convert_stage stage, uint64_t done, uint64_t total) {
    static const char *const labels[] = {"measuring the loss", "writing calibration text", "calibrating",
                                         "writing weights", "measuring each matrix"};
    pippin_bar *bar = user;
    if (bar->label != labels[stage] || bar->total != total) {
        pippin_bar_end(bar);
        *bar = (pippin_bar){.label = labels[stage], .total = total, .bytes = stage == PIPPIN_STAGE_WRITE};
    }
    pippin_bar_set(bar, done);
    return !pippin_cli_signal;
}

static void print_package(const pippin_json *report) {
    const pippin_json *weights = pippin_json_get(report, "weights");
    if (!weights) return;
    char size[16];
    printf("package      %s, %s\nmatrices    ", pippin_report_text(report, "package"),
           pippin_cli_size_text((uint64_t)pippin_report_number(report, "package_bytes"), size));
    pippin_json formats = pippin_report_part(weights, "formats", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < formats.count; i++)
        printf("%s %.0f %s", i ? "," : "", pippin_report_number(&formats, formats.members[i].key),
               formats.members[i].key);
    if (formats.count > 1) printf("; %.2f bits a weight", pippin_report_number(weights, "bits_per_weight"));
    putchar('\n');
    pippin_json fallbacks = pippin_report_part(weights, "fallbacks", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < fallbacks.count; i++)
        printf("fallback     %s is int8, since 32 does not divide its width\n", fallbacks.items[i].text);
}

static void print_loss(const pippin_json *loss) {
    if (pippin_json_get(loss, "min_cosine"))
        printf("loss         a cosine of at least %.6f with the source on %.0f texts\n",
               pippin_report_number(loss, "min_cosine"), pippin_report_number(loss, "count"));
    else if (pippin_json_is_set(loss))
        printf("loss         KL %.3g from the source; top-1 agreement %.3f on %.0f %s\n",
               pippin_report_number(loss, "mean_kl"), pippin_report_number(loss, "top1_agreement"),
               pippin_report_number(loss, "count"), pippin_report_text(loss, "on"));
    else
        printf("loss         %s\n",
               loss ? "not measured: no question fits its functions" : "none: the model checks every draft");
}

static void print_names(const pippin_json *report, const char *key) {
    pippin_json names = pippin_report_part(report, key, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < names.count; i++) printf("%-12s %s\n", i ? "" : key, names.items[i].text);
}

static void print_report(const pippin_json *report) {
    const pippin_json *source = pippin_json_get(report, "source"),
                      *calibration = pippin_json_get(report, "calibration");
    const char *revision = pippin_report_text(source, "revision");
    printf("source       %s%s%s\n", pippin_report_text(source, "name"), *revision ? "@" : "", revision);
    print_package(report);
    pippin_json components = pippin_report_part(report, "components", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < components.count; i++) print_package(&components.items[i]);
    if (pippin_json_get(report, "max_query_length"))
        printf("context      %.0f tokens, %.0f a call\n", pippin_report_number(report, "max_context_length"),
               pippin_report_number(report, "max_query_length"));
    if (pippin_json_is_set(calibration))
        printf("calibration  %s, %.0f tokens\n", pippin_report_text(calibration, "text"),
               pippin_report_number(calibration, "tokens"));
    print_loss(pippin_json_get(report, "loss"));
    pippin_json files = pippin_report_part(report, "files", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < files.count; i++)
        printf("%-12s %s\n", i ? "" : "files", pippin_report_text(&files.items[i], "path"));
    print_names(report, "replaced");
    print_names(report, "removed");
    print_names(report, "kept");
    if (pippin_json_get(report, "kept"))
        printf("%-12s (yours, so not brought up to date; move it away and convert again to get pippin's)\n", "");
}

static pippin_status convert(pippin_cli *cli, const char *source, const char *output, pippin_convert_options *options) {
    pippin_bar bar = {0};
    options->progress = show_progress;
    options->user = &bar;
    pippin_cli_catch_signals(); /* The conversion gets to remove what it staged. */
    signal(SIGXFSZ, SIG_IGN);   /* Then a limit on file sizes is an error like a full disk. */
    char *json;
    double start = pippin_seconds();
    pippin_status status = pippin_convert(source, output, options, &json, cli->err);
    pippin_bar_end(&bar);
    if (status == PIPPIN_ERR_CANCELLED) {
        pippin_cli_note("%s", cli->err->message);
        raise(pippin_cli_signal); /* So that a calling script stops too. */
    }
    PIPPIN_TRY(status);
    pippin_cli_note("converted in %.1f s", pippin_seconds() - start);
    return pippin_report_show(cli, json, print_report);
}

pippin_status pippin_command_convert(pippin_cli *cli) {
    pippin_convert_options chosen = PIPPIN_CONVERT_OPTIONS_INIT;
    pippin_hub_request request = {.want = PIPPIN_WANT_CHECKPOINT};
    const char *output = NULL, *calibrate = NULL;
    int64_t threads = 0, sink = -1;
    double max_kl = -1, bits = -1;
    int quantize = PIPPIN_QUANTIZE_NONE, math = PIPPIN_MATH_FAST, target = PIPPIN_TARGET_DEFAULT;
    const pippin_cli_option options[] = {
        {"output", "PATH", "The package to write, X.mlpackage; its folder becomes the release", .text = &output},
        {"quantize", "fp16|int8|int4|lut4|lut6|lut8|nl4",
         "The weights' format (default: int8; a decision model or drafter: fp16)", .choice = &quantize,
         .min = PIPPIN_QUANTIZE_FP16},
        PIPPIN_CLI_TARGET_OPTION("For neural-engine, --output is a folder of parts (default: gpu, but for a drafter)",
                                 &target),
        {"max-part-bytes", "N", "The most in each such part (default: 1000000000)", .size = &chosen.max_part_bytes,
         .min = 1, .max = 1e15},
        {"bits", "N", "Mix formats to lose least within N bits a weight, from 4 to 8", .real = &bits, .max = 8},
        {"max-kl", "X", "Fail past this mean KL divergence from the source (default: 0.7)", .real = &max_kl,
         .max = 1e9},
        {"int8-table", NULL, "Keep the embedding table in int8, beside int4 or palettes (default: int4)",
         .flag = &chosen.int8_table},
        {"calibrate", "FILE|self|none", "Round to suit this text or the model's own (default: self for 4 and 6 bits)",
         .text = &calibrate},
        PIPPIN_CLI_ENCODING_OPTION(cli, "the --calibrate text"),
        {"calibration-tokens", "N", "How much of it (default: 8192)", .size = &chosen.calibration_tokens, .min = 1,
         .max = INT32_MAX},
        {"max-context-length", "N", "Tokens in all (default: 2048; stateless: 256)", .size = &chosen.max_context_length,
         .min = 1, .max = INT32_MAX},
        {"max-query-length", "N", "Tokens in one call (default: 512)", .size = &chosen.max_query_length, .min = 1,
         .max = INT32_MAX},
        {"stateless", NULL, "No cache: every call takes the whole context", .flag = &chosen.stateless},
        {"mtp", NULL, "Keep the model's MTP head, so that the package can draft for itself", .flag = &chosen.mtp},
        {"functions", "LIST", "A decision model's functions, such as L256_N32,L512_N64", .text = &chosen.functions},
        {"block-size", "N", "A drafter's rows: the last token and its drafts (default: 8)", .size = &chosen.block_size,
         .min = 2, .max = PIPPIN_MAX_DRAFT_BLOCK},
        {"sink", "N", "The first positions that a drafter's cache keeps (default: 64)", .integer = &sink,
         .max = INT32_MAX},
        {"window", "N", "The last positions that it keeps (default: 1024)", .size = &chosen.window, .min = 1,
         .max = INT32_MAX},
        {"lut-bits", "N", "A drafter's palettes: 4, 6 or 8 bits (default: 0, plain fp16)", .size = &chosen.lut_bits,
         .max = 8},
        {"revision", "REV", "The source's branch, tag or commit", .text = &request.revision},
        PIPPIN_CLI_BASE_OPTION(&request),
        {"force", NULL, "Replace what an earlier conversion wrote for this output", .flag = &chosen.force},
        {"threads", "N", "Threads (default: one per usable core)", .integer = &threads, .max = PIPPIN_MAX_THREADS},
        {"math", "fast|exact|fp16", "The arithmetic of calibration (default: fast)", .choice = &math},
        {0},
    };
    request.name = pippin_cli_parse(cli, options, 1, 1).items[0];
    if (!output) pippin_cli_wrong_usage(cli, "--output is missing");
    if (bits >= 0 && bits < 4) pippin_cli_wrong_usage(cli, "--bits is from 4 to 8");
    chosen.bits = fmax(bits, 0);
    chosen.quantize = quantize;
    chosen.math = math;
    chosen.target = target;
    chosen.max_kl = max_kl < 0 ? 0 : fmax(max_kl, DBL_MIN); /* To the library, 0 means the default. */
    chosen.sink = sink > 0 ? (size_t)sink : 0;
    chosen.no_sink = !sink;
    chosen.threads = (int)threads;
    chosen.calibrate_self = calibrate && !strcmp(calibrate, "self");
    chosen.no_calibration = calibrate && !strcmp(calibrate, "none");
    chosen.calibration_file = chosen.calibrate_self || chosen.no_calibration ? NULL : calibrate;
    chosen.calibration_encoding = cli->encoding;

    pippin_hub_result found;
    PIPPIN_TRY(pippin_hub_locate(cli, &request, &found));
    chosen.base = found.base;
    chosen.source_name = found.repository;
    chosen.source_revision = found.commit ? found.commit : request.revision;
    return convert(cli, found.path, output, &chosen);
}
