#include "tasks/convert/card.h"

#include <string.h>

#include "base/map.h"
#include "tasks/convert/companions.h"
#include "tasks/convert/markdown.h"

const char *const pippin_license_keys[] = {"license", "license_name", "license_link", NULL};

typedef struct {
    const char *name; /* The report's "kind". */
    const char *summary;
    const char *task; /* The hub's name for it, or NULL. */
    unsigned examples;
    const char *request; /* One for its example to try. */
} model_kind;

static const model_kind KINDS[] = {
    {"language_model", "A language model: it gives a score to every token that could come next.", "text-generation",
     PIPPIN_EXAMPLE_CHAT},
    {"decision",
     "A decision model: it answers choice, yes/no and score questions about one text, with a probability for every "
     "option. The questions of a request share a call. A function's name gives the tokens and options that it holds.",
     "text-classification", PIPPIN_EXAMPLE_DECIDE,
     "{\"state\": \"I was charged twice.\", \"questions\": {\"upset\": {\"type\": \"noul\", \"instructions\": \"Is the "
     "customer upset?\"}}}"},
    {"fitted",
     "An encoder with a linear head that was fitted to fixed questions: it gives a logit for each of their options. "
     "Its metadata lists the questions under pippin.head.",
     "text-classification", PIPPIN_EXAMPLE_DECIDE, "{\"state\": \"I was charged twice.\"}"},
    {"encoder", "An encoder: it gives an embedding of a text.", "feature-extraction"},
    {"drafter", "A drafter for speculative decoding: it proposes tokens, which its target model then checks."},
    {NULL, "A Core ML model."},
};

static const char *text_of(const pippin_json *object, const char *key) {
    const char *text = pippin_json_string(pippin_json_get(object, key));
    return text ? text : "";
}

/* Empty unless the member is of that kind. */
static pippin_json part_of(const pippin_json *object, const char *key, pippin_json_kind kind) {
    const pippin_json *part = pippin_json_get(object, key);
    return pippin_json_is(part, kind) ? *part : (pippin_json){.kind = kind};
}

static const model_kind *kind_of(const pippin_json *report) {
    const model_kind *kind = KINDS;
    while (kind->name && strcmp(kind->name, text_of(report, "kind")) != 0) kind++;
    return kind;
}

unsigned pippin_report_examples(const pippin_json *report) { return kind_of(report)->examples; }

static const pippin_json *source_of(const pippin_json *report) { return pippin_json_get(report, "source"); }

const char *pippin_report_model(const pippin_json *report) {
    const char *name = text_of(report, pippin_json_get(report, "bundle") ? "bundle" : "package");
    return *name ? name : text_of(report, "target");
}

pippin_json pippin_report_packages(const pippin_json *report) {
    pippin_json parts = part_of(report, "components", PIPPIN_JSON_ARRAY);
    return parts.count ? parts : (pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = 1, .items = report};
}

/* Of a folder only the last part is recorded, so a slash shows a repository. */
static bool is_hub_name(const char *name) {
    static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    return strchr(name, '/') > name && !name[strspn(name, ALLOWED)];
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by PIPPIN_JSON_MAX_DEPTH */
static void put_value(pippin_buffer *out, const pippin_json *value) {
    bool array = value->kind == PIPPIN_JSON_ARRAY;
    if (value->kind == PIPPIN_JSON_STRING) {
        pippin_markdown_cell_code(out, value->text);
    } else if (!array && value->kind != PIPPIN_JSON_OBJECT) {
        pippin_json_put_value(&(pippin_json_writer){.out = out}, NULL, value);
    } else {
        for (size_t i = 0; i < value->count; i++) {
            if (i) pippin_buffer_add_text(out, ", ");
            if (!array) pippin_markdown_text(out, value->members[i].key);
            if (!array) pippin_buffer_add_text(out, ": ");
            put_value(out, array ? &value->items[i] : &value->members[i].value);
        }
    }
}

static void put_cell(pippin_buffer *out, const pippin_json *object, const char *key) {
    const pippin_json *value = pippin_json_get(object, key);
    pippin_buffer_add_text(out, "| ");
    if (pippin_json_is_set(value)) put_value(out, value);
    pippin_buffer_add_byte(out, ' ');
}

/* Nothing, if the report has nothing to say. */
static void put_row(pippin_buffer *out, const char *label, const pippin_json *object, const char *key) {
    const pippin_json *value = pippin_json_get(object, key);
    if (!pippin_json_is_set(value) || (value->kind == PIPPIN_JSON_ARRAY && !value->count)) return;
    pippin_buffer_add_text(out, "| ");
    pippin_markdown_text(out, label);
    pippin_buffer_add_byte(out, ' ');
    put_cell(out, object, key);
    pippin_buffer_add_text(out, "|\n");
}

static void put_license_keys(pippin_buffer *out, const pippin_json *report) {
    for (const char *const *key = pippin_license_keys; *key; key++) {
        const pippin_json *value = pippin_json_get(source_of(report), *key);
        bool list = pippin_json_is(value, PIPPIN_JSON_ARRAY);
        if (!list && !pippin_json_string(value)) continue;
        pippin_buffer_format(out, "%s:", *key);
        for (size_t i = 0; i < (list ? value->count : 1); i++) {
            const char *text = pippin_json_string(list ? &value->items[i] : value);
            pippin_buffer_add_text(out, list ? "\n- " : " ");
            pippin_yaml_string(out, text ? text : "");
        }
        pippin_buffer_add_byte(out, '\n');
    }
}

/* The front matter speaks for the whole folder, so it names a licence only if every source has that one. */
static void put_common_license(pippin_buffer *out, const pippin_json *reports, size_t count) {
    pippin_buffer first = {0}, other = {0};
    put_license_keys(&first, reports);
    bool same = true;
    for (size_t i = 1; same && i < count; i++) {
        pippin_buffer_truncate(&other, 0);
        put_license_keys(&other, &reports[i]);
        same = !strcmp(pippin_buffer_text(&first), pippin_buffer_text(&other));
    }
    if (same) pippin_buffer_add_text(out, pippin_buffer_text(&first));
    out->failed |= first.failed || other.failed;
    pippin_buffer_free(&first);
    pippin_buffer_free(&other);
}

/* The model that the folder is about: the first that has a task, which a drafter has not. */
static const pippin_json *main_report(const pippin_json *reports, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (kind_of(&reports[i])->task) return &reports[i];
    return reports;
}

static void put_front_matter(pippin_buffer *out, const pippin_json *reports, size_t count) {
    const pippin_json *report = main_report(reports, count);
    const char *source = text_of(source_of(report), "name");
    pippin_buffer_add_text(out, "---\n");
    put_common_license(out, reports, count);
    if (is_hub_name(source)) {
        pippin_buffer_add_text(out, "base_model: ");
        pippin_yaml_string(out, source);
        pippin_buffer_add_byte(out, '\n');
    }
    if (kind_of(report)->task) pippin_buffer_format(out, "pipeline_tag: %s\n", kind_of(report)->task);
    pippin_buffer_add_text(out, "library_name: coreml\ntags:\n- coreml\n- on-device\n- pippin\n---\n\n# ");
    pippin_markdown_text(out, is_hub_name(source) ? strrchr(source, '/') + 1 : source);
    pippin_buffer_add_text(out, " for Core ML\n\n");
    pippin_buffer_add_text(out, is_hub_name(source) ? "This is [" : "This is ");
    pippin_markdown_text(out, source);
    if (is_hub_name(source)) pippin_buffer_format(out, "](https://huggingface.co/%s)", source);
    pippin_buffer_add_text(
        out, ", converted to Core ML by pippin. **No Apple device has run it, or its examples.** Every figure "
             "here comes from the reports in `validation/`.\n");
}

static void put_usage(pippin_buffer *out, const model_kind *kind) {
    if (!kind->examples) return;
    const char *argument = kind->request ? kind->request : "Why is the sky blue?";
    pippin_buffer_format(
        out,
        "\n## Try it\n\nOn a Mac, from this folder:\n\n```sh\nuv run scripts/%s.py '%s'\n"
        "swift run --package-path examples/swift %s '%s'\n```\n\nBoth call Core ML directly. Where there "
        "is none, `python -m pippin` runs the script, and pippin's `CoreML` module the Swift package.\n",
        kind->request ? "decide" : "generate", argument, kind->request ? "Decide" : "Chat", argument);
}

static void put_systems(pippin_buffer *out, const pippin_json *report) {
    enum { FIRST = 6 };
    static const char *const systems[] = {"iOS 15, macOS 12", "iOS 16, macOS 13", "iOS 17, macOS 14",
                                          "iOS 18, macOS 15", "iOS 26, macOS 26"};
    pippin_json packages = pippin_report_packages(report);
    int64_t newest = 0, version;
    for (size_t i = 0; i < packages.count; i++)
        if (pippin_json_int(pippin_json_get(&packages.items[i], "specification"), &version) && version > newest)
            newest = version;
    if (newest >= FIRST && newest - FIRST < (int64_t)PIPPIN_COUNT(systems))
        pippin_buffer_format(out, "| Minimum OS | %s |\n", systems[newest - FIRST]);
    bool engine = !strcmp(text_of(report, "target"), "neural-engine");
    pippin_buffer_format(out, "| Laid out for | %s |\n",
                         engine ? "The Neural Engine (`cpuAndNeuralEngine`)" : "The GPU (`cpuAndGPU`)");
}

static void put_facts(pippin_buffer *out, const pippin_json *report) {
    pippin_buffer_add_text(out, "\n| | |\n|---|---|\n");
    put_row(out, "Source", source_of(report), "name");
    put_row(out, "Revision", source_of(report), "revision");
    put_row(out, "Licence", source_of(report), "license");
    put_row(out, "Name of the licence", source_of(report), "license_name");
    put_row(out, "Text of the licence", source_of(report), "license_link");
    put_row(out, "Architecture", report, "architecture");
    put_row(out, "Weights", report, "quantize");
    put_row(out, "Bits a weight, as asked for", report, "bits");
    put_row(out, "Bits a weight in the matrices", report, "bits_per_weight");
    put_row(out, "Calibration", report, "calibration");
    put_row(out, "Tokens in all, at most", report, "max_context_length");
    put_row(out, "Tokens in one call, at most", report, "max_query_length");
    put_row(out, "Stop ids", report, "stop_ids");
    put_systems(out, report);
    put_row(out, "Version of pippin", report, "pippin_version");
}

static void put_size(pippin_buffer *out, const pippin_json *size) {
    int64_t value;
    if (pippin_json_int(size, &value) && value >= 0)
        pippin_buffer_add_text(out, size->text);
    else
        pippin_buffer_add_byte(out, '?');
}

static void put_shape(pippin_buffer *out, pippin_json lower, pippin_json upper) {
    pippin_buffer_add_byte(out, '[');
    for (size_t i = 0; lower.kind == PIPPIN_JSON_ARRAY && i < lower.count; i++) {
        int64_t least = 0, most = 0;
        if (i) pippin_buffer_add_text(out, ", ");
        put_size(out, &lower.items[i]);
        if (i >= upper.count || !pippin_json_int(&lower.items[i], &least) || !pippin_json_int(&upper.items[i], &most) ||
            least == most)
            continue;
        pippin_buffer_add_text(out, "..");
        put_size(out, &upper.items[i]);
    }
    pippin_buffer_add_byte(out, ']');
}

static void put_feature(pippin_buffer *out, const pippin_json *function, const char *role, const pippin_json *feature) {
    put_cell(out, function, "name");
    pippin_buffer_format(out, "| %s%s ", role, pippin_json_get(feature, "optional") ? ", optional" : "");
    put_cell(out, feature, "name");
    put_cell(out, feature, "dtype");
    pippin_buffer_add_text(out, "| ");
    pippin_json choices = part_of(feature, "choices", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < choices.count; i++) {
        if (i) pippin_buffer_add_text(out, " or ");
        put_shape(out, choices.items[i], (pippin_json){0});
    }
    if (!choices.count)
        put_shape(out, part_of(feature, pippin_json_get(feature, "lower") ? "lower" : "shape", PIPPIN_JSON_ARRAY),
                  part_of(feature, "upper", PIPPIN_JSON_ARRAY));
    pippin_buffer_add_text(out, " |\n");
}

static void put_package(pippin_buffer *out, const pippin_json *package) {
    static const char *const roles[][2] = {{"inputs", "Input"}, {"states", "State"}, {"outputs", "Output"}};
    pippin_buffer_add_text(out, "\n| Package | Bytes | Matrices in each format |\n|---|---|---|\n");
    put_cell(out, package, "package");
    put_cell(out, package, "package_bytes");
    put_cell(out, pippin_json_get(package, "weights"), "formats");
    pippin_buffer_add_text(out, "|\n\n| Function | Role | Name | Type | Shape |\n|---|---|---|---|---|\n");
    pippin_json functions = part_of(package, "functions", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < functions.count; i++)
        for (size_t role = 0; role < PIPPIN_COUNT(roles); role++) {
            pippin_json features = part_of(&functions.items[i], roles[role][0], PIPPIN_JSON_ARRAY);
            for (size_t j = 0; j < features.count; j++)
                put_feature(out, &functions.items[i], roles[role][1], &features.items[j]);
        }
}

static void put_loss(pippin_buffer *out, const pippin_json *report) {
    const pippin_json *loss = pippin_json_get(report, "loss");
    pippin_buffer_add_text(out, "\n### Measured loss\n\n");
    if (!pippin_json_is_set(loss)) {
        pippin_buffer_add_text(out, "It was not compared with its source.\n");
        return;
    }
    pippin_buffer_add_text(out, "pippin ran it beside its source on a CPU, in fp32, on a short built-in sample.\n\n"
                                "| | |\n|---|---|\n");
    put_row(out, "Mean KL divergence from the source", loss, "mean_kl");
    put_row(out, "Share on which both favour the same answer", loss, "top1_agreement");
    put_row(out, "Least cosine with the source's embedding", loss, "min_cosine");
    put_row(out, "Measured on", loss, "on");
    put_row(out, "How many", loss, "count");
    put_row(out, "Largest difference in a logit between cached and full decoding",
            pippin_json_get(report, "cache_check"), "max_logit_difference");
}

static void put_evaluation(pippin_buffer *out, const pippin_json *report) {
    pippin_json figures = part_of(report, "evaluation", PIPPIN_JSON_OBJECT);
    if (figures.count) pippin_buffer_add_text(out, "\n### The fit\n\n| | |\n|---|---|\n");
    for (size_t i = 0; i < figures.count; i++) put_row(out, figures.members[i].key, &figures, figures.members[i].key);
}

static void put_paragraph(pippin_buffer *out, const char *opening, const char *text) {
    if (!*text) return;
    pippin_buffer_add_text(out, opening);
    pippin_markdown_text(out, text);
    pippin_buffer_add_byte(out, '\n');
}

static void put_model(pippin_buffer *out, const pippin_json *report) {
    put_paragraph(out, "\n## ", pippin_report_model(report));
    put_paragraph(out, "\n", kind_of(report)->summary);
    put_facts(out, report);
    put_evaluation(out, report);
    put_loss(out, report);
    pippin_buffer_add_text(out, "\n### Interface\n");
    put_paragraph(out, "\nTo drive it: ", text_of(report, "contract"));
    pippin_json packages = pippin_report_packages(report);
    for (size_t i = 0; i < packages.count; i++) put_package(out, &packages.items[i]);
    if (!*text_of(report, "command")) return;
    pippin_buffer_add_text(out, "\n### The command that made it\n\nA local path is given by its last part, or by a "
                                "word in capitals.\n");
    pippin_markdown_block(out, "sh", text_of(report, "command"));
}

/* Models in one folder share files, which are listed once. */
static void put_files(pippin_buffer *out, const pippin_json *reports, size_t count, pippin_buffer *licenses) {
    pippin_map seen = {0};
    pippin_buffer_add_text(out, "\n## Files\n\n`pippin validate .` checks them against these hashes.\n\n"
                                "| Path | Bytes | SHA-256 |\n|---|---|---|\n");
    for (size_t i = 0; i < count; i++) {
        pippin_json files = part_of(&reports[i], "files", PIPPIN_JSON_ARRAY);
        for (size_t j = 0; j < files.count; j++) {
            const char *path = text_of(&files.items[j], "path");
            if (pippin_map_get(&seen, path, strlen(path))) continue;
            out->failed |= !pippin_map_put(&seen, path, strlen(path), out);
            put_cell(out, &files.items[j], "path");
            put_cell(out, &files.items[j], "bytes");
            put_cell(out, &files.items[j], "sha256");
            pippin_buffer_add_text(out, "|\n");
            if (!pippin_is_license_file(path)) continue;
            if (licenses->size) pippin_buffer_add_text(licenses, ", ");
            pippin_markdown_text(licenses, path);
        }
    }
    pippin_map_free(&seen);
}

static void put_license(pippin_buffer *out, const pippin_json *reports, size_t count, const pippin_buffer *files) {
    bool named = true;
    for (size_t i = 0; i < count; i++) named = named && pippin_json_get(source_of(&reports[i]), "license");
    pippin_buffer_add_text(out, "\n## Licence\n\nThe source's terms apply.");
    if (named) pippin_buffer_add_text(out, " The licence above is the one that the source's card names.");
    if (files->size) pippin_buffer_format(out, " These files are copied from the source unchanged: %s.", files->data);
    if (!named && !files->size)
        pippin_buffer_add_text(out, " **No licence came with the source**, so find out its terms before you publish "
                                    "or use this.");
    pippin_buffer_add_byte(out, '\n');
    out->failed |= files->failed;
}

void pippin_card_write(const pippin_json *reports, size_t count, pippin_buffer *out) {
    put_front_matter(out, reports, count);
    put_usage(out, kind_of(main_report(reports, count)));
    for (size_t i = 0; i < count; i++) put_model(out, &reports[i]);
    pippin_buffer_add_text(
        out,
        "\n## What was not checked\n\n"
        "- Nothing here has been through Apple's compiler, or run on an Apple device.\n"
        "- Speed, memory, heat, and which processor Core ML chooses were not measured.\n"
        "- A device computes in fp16, and may differ more from the source than was measured here.\n"
        "- Beyond the figures above, quality, bias and safety were not evaluated. The source's limitations apply.\n");
    pippin_buffer licenses = {0};
    put_files(out, reports, count, &licenses);
    put_license(out, reports, count, &licenses);
    pippin_buffer_free(&licenses);
}
