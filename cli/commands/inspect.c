#include <stdio.h>
#include <string.h>

#include "commands/commands.h"
#include "model.h"
#include "options.h"
#include "report.h"

enum { LINE_WIDTH = 100, MAX_METADATA_BYTES = 80 };

static const char *size_of(const pippin_json *object, const char *key, char out[static 16]) {
    return pippin_cli_size_text((uint64_t)pippin_report_number(object, key), out);
}

static int64_t dimension(pippin_json shape, size_t axis) {
    int64_t size = -1;
    if (axis < shape.count) pippin_json_int(&shape.items[axis], &size);
    return size;
}

/* Such as "[1, 1..512, ?]". */
static void print_shape(pippin_json lower, pippin_json upper) {
    putchar('[');
    for (size_t axis = 0; axis < lower.count; axis++) {
        long long low = dimension(lower, axis), high = dimension(upper, axis);
        if (axis) fputs(", ", stdout);
        if (low < 0)
            putchar('?');
        else
            printf(low == high ? "%lld" : "%lld..", low);
        if (low >= 0 && high > low) printf("%lld", high);
    }
    putchar(']');
}

static void print_features(const pippin_json *function, const char *key, const char *label) {
    pippin_json features = pippin_report_part(function, key, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < features.count; i++) {
        const pippin_json *feature = &features.items[i];
        printf("  %-8s%-24s %-6s ", label, pippin_report_text(feature, "name"), pippin_report_text(feature, "dtype"));
        pippin_json choices = pippin_report_part(feature, "choices", PIPPIN_JSON_ARRAY);
        for (size_t j = 0; j < choices.count; j++) {
            if (j) fputs(" or ", stdout);
            print_shape(choices.items[j], choices.items[j]);
        }
        bool ranged = pippin_json_is_set(pippin_json_get(feature, "lower")), optional = false;
        if (!choices.count)
            print_shape(pippin_report_part(feature, ranged ? "lower" : "shape", PIPPIN_JSON_ARRAY),
                        pippin_report_part(feature, ranged ? "upper" : "shape", PIPPIN_JSON_ARRAY));
        pippin_json_bool(pippin_json_get(feature, "optional"), &optional);
        puts(optional ? " optional" : "");
    }
}

static void print_ops(const pippin_json *function, const char *key, const char *label) {
    pippin_json ops = pippin_report_part(function, key, PIPPIN_JSON_OBJECT);
    double total = 0;
    for (size_t i = 0; i < ops.count; i++) total += pippin_report_number(&ops, ops.members[i].key);
    printf("  %.0f ops %s", total, label);
    int column = LINE_WIDTH;
    for (size_t i = 0; i < ops.count; i++) {
        putchar(i ? ',' : ':');
        if (column + (int)ops.members[i].key_size >= LINE_WIDTH) column = printf("\n   ");
        column += 1 + printf(" %s %.0f", ops.members[i].key, pippin_report_number(&ops, ops.members[i].key));
    }
    putchar('\n');
}

static void print_function(const pippin_json *function, const char *default_name) {
    const char *name = pippin_report_text(function, "name");
    printf("\nfunction %s%s\n", name, strcmp(name, default_name) != 0 ? "" : " (default)");
    const pippin_json *decoder = pippin_json_get(function, "decoder");
    if (pippin_json_is_set(decoder))
        printf("  language model (%s): a context of %.0f tokens, up to %.0f a call\n",
               pippin_report_text(decoder, "convention"), pippin_report_number(decoder, "context"),
               pippin_report_number(decoder, "chunk"));
    print_features(function, "inputs", "input");
    print_features(function, "states", "state");
    print_features(function, "outputs", "output");
    print_ops(function, "ops_before", "as loaded");
    print_ops(function, "ops_after", "as run");
    pippin_json unfused = pippin_report_part(function, "unfused", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < unfused.count; i++)
        printf("  not fused: %.0f x %s, the first at %s\n", pippin_report_number(&unfused.items[i], "count"),
               pippin_report_text(&unfused.items[i], "kind"), pippin_report_text(&unfused.items[i], "first"));
    const char *refusal = pippin_report_text(function, "device_refusal");
    if (*refusal) printf("  the device cannot run it: %s\n", refusal);
}

static void print_metadata(pippin_json metadata) {
    for (size_t i = 0; i < metadata.count; i++) {
        const char *value = pippin_report_text(&metadata, metadata.members[i].key);
        size_t size = 0;
        while ((unsigned char)value[size] >= ' ' && (size < MAX_METADATA_BYTES || (value[size] & 0xc0) == 0x80)) size++;
        printf("%-11s%s: %.*s%s\n", i ? "" : "metadata", metadata.members[i].key, (int)size, value,
               value[size] ? "..." : "");
    }
}

static void print_report(const pippin_json *report) {
    char size[16];
    printf("%-11s%s\n", pippin_report_text(report, "kind"), pippin_report_text(report, "path"));
    const char *tokenizer = pippin_report_text(report, "tokenizer");
    printf("tokenizer  %s\n", *tokenizer ? tokenizer : "none found");
    print_metadata(pippin_report_part(report, "metadata", PIPPIN_JSON_OBJECT));
    printf("state      %s\n", size_of(report, "state_bytes", size));
    printf("weights    %s\n", size_of(report, "weight_bytes", size));
    pippin_json weights = pippin_report_part(report, "weights", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < weights.count; i++)
        printf("  %-24s %6.0f tensors %12.0f values %9s\n", pippin_report_text(&weights.items[i], "format"),
               pippin_report_number(&weights.items[i], "tensors"), pippin_report_number(&weights.items[i], "elements"),
               size_of(&weights.items[i], "bytes", size));
    pippin_json functions = pippin_report_part(report, "functions", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < functions.count; i++)
        print_function(&functions.items[i], pippin_report_text(report, "default_function"));
}

static void print_bundle(const pippin_json *report) {
    const pippin_json *manifest = pippin_json_get(report, "manifest"), *cache = pippin_json_get(manifest, "cache");
    char size[16];
    printf("bundle     %s\n", pippin_report_text(report, "path"));
    printf("block      %.0f rows; a prompt in calls of %.0f\n", pippin_report_number(manifest, "block_size"),
           pippin_report_number(manifest, "context_update_block_size"));
    printf("cache      the first %.0f and the last %.0f positions\ntaps       after layers",
           pippin_report_number(cache, "sink"), pippin_report_number(cache, "window"));
    pippin_json taps = pippin_report_part(manifest, "target_layer_ids", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < taps.count; i++) printf(" %lld", (long long)dimension(taps, i));
    printf("\nweights    %s\n", size_of(report, "weight_bytes", size));
    if (*pippin_report_text(report, "problem")) printf("problem    %s\n", pippin_report_text(report, "problem"));
    pippin_json components = pippin_report_part(report, "components", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < components.count; i++) {
        putchar('\n');
        print_report(pippin_json_get(&components.items[i], "package"));
    }
}

pippin_status pippin_command_inspect(pippin_cli *cli) {
    pippin_cli_model_options opening = {0};
    const pippin_cli_option options[] = {PIPPIN_CLI_MODEL_OPTIONS(&opening), {0}};
    const char *name = pippin_cli_parse(cli, options, 1, 1).items[0];
    char *json;
    if (pippin_is_bundle(name) && !opening.package) {
        PIPPIN_TRY(pippin_bundle_inspect(name, &json, cli->err));
        return pippin_report_show(cli, json, print_bundle);
    }
    pippin_model *model;
    PIPPIN_TRY(pippin_cli_open_model(cli, name, &opening, &model));
    pippin_status status = pippin_model_inspect(model, &json, cli->err);
    pippin_model_close(model);
    return status == PIPPIN_OK ? pippin_report_show(cli, json, print_report) : status;
}
