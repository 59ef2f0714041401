/* The table of checks, and running it on one package. */
#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"
#include "base/tokenizer_file.h"
#include "formats/package.h"
#include "model/reference.h"
#include "pippin/decide.h"
#include "pippin/embed.h"
#include "tasks/validate/validation.h"

enum { MAX_REMARK = 2048 };

enum {
    NEEDS_GRAPH = 1 << 0, /* `model` and `graph`. */
    NEEDS_SOURCE = 1 << 1,
    NEEDS_RUN = 1 << 2,         /* A language or decision model whose graph has not been found faulty. */
    GUARDS_RUN = 1 << 3,        /* Its failure is such a finding. */
    BUNDLES_ONLY = 1 << 4,      /* Other packages' reports do not name it. */
    ALSO_LINKED = 1 << 5,       /* Like those that need a run or a source, it applies to the model that parts make. */
    FOR_NEURAL_ENGINE = 1 << 6, /* Reports for another target do not name it. */
    FOR_LANGUAGE = 1 << 7       /* Nor those of a model that is known to generate no text. */
};

static const struct {
    const char *name;
    pippin_check *run;
    unsigned needs;
} checks[] = {
    {"inventory", pippin_check_inventory},
    {"export-report", pippin_check_export_report},
    {"bundle", pippin_check_bundle, BUNDLES_ONLY},
    {"bundle-hash", pippin_check_bundle_hash, BUNDLES_ONLY},
    {"package", pippin_check_package, NEEDS_GRAPH},
    {"specification", pippin_check_specification, NEEDS_GRAPH},
    {"interface", pippin_check_interface, NEEDS_GRAPH | ALSO_LINKED},
    {"quantization", pippin_check_quantization, NEEDS_GRAPH},
    {"graph", pippin_check_graph, NEEDS_GRAPH | GUARDS_RUN},
    {"rules", pippin_check_rules, NEEDS_GRAPH},
    {"logits", pippin_check_logits, NEEDS_GRAPH | NEEDS_RUN},
    {"cache", pippin_check_cache, NEEDS_GRAPH | NEEDS_RUN},
    {"fp16", pippin_check_fp16, NEEDS_GRAPH | NEEDS_RUN},
    {"parity", pippin_check_parity, NEEDS_GRAPH | NEEDS_RUN | NEEDS_SOURCE},
    {"chat", pippin_check_chat, NEEDS_GRAPH | NEEDS_RUN | NEEDS_SOURCE | FOR_LANGUAGE},
    {"weights", pippin_check_weights, NEEDS_GRAPH | NEEDS_SOURCE},
    {"tokenizer", pippin_check_tokenizer, NEEDS_GRAPH | NEEDS_SOURCE},
    {"neural-engine", pippin_check_neural_engine, NEEDS_GRAPH | ALSO_LINKED | FOR_NEURAL_ENGINE},
    {"compile", pippin_check_compile},
};

const char *pippin_validate_check_name(size_t index) {
    return index < PIPPIN_COUNT(checks) ? checks[index].name : NULL;
}

void pippin_check_remark(pippin_buffer *to, const char *format, ...) {
    char text[MAX_REMARK];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *at = text; *at; at++) /* Names come from strangers' files, and a detail is one line for a terminal. */
        if ((unsigned char)*at < ' ' || *at == 0x7f) *at = ' ';
    pippin_buffer_format(to, "%s%s", to->size ? "; " : "", text);
}

pippin_status pippin_check_tick(const pippin_validation *v, pippin_error *err) {
    const pippin_validate_options *options = v->options;
    if (!options->progress || options->progress(options->user, v->name, v->check)) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_CANCELLED, "cancelled");
}

bool pippin_validation_wants(const pippin_validate_options *options, const char *check) {
    for (size_t i = 0; i < options->skip_count; i++)
        if (!strcmp(options->skip[i], check)) return false;
    return true;
}

pippin_status pippin_validation_open(const pippin_validation *v, pippin_math math, pippin_model **out,
                                     pippin_error *err) {
    pippin_model_options options = {
        .size = sizeof options, .threads = v->options->threads, .math = math, .tokenizer = v->options->tokenizer};
    const pippin_model *against = v->release->source;
    options.source = v->options->source;
    if (!options.source && against && !against->info.is_package && !against->options.base &&
        !pippin_model_is_decision(against) && !pippin_model_is_encoder(against))
        options.source = against->info.path;
    PIPPIN_TRY(pippin_model_open(v->path, &options, out, err));
    if ((*out)->info.tokenizer_folder) return PIPPIN_OK;
    if (pippin_tokenizer_file_in(v->release->folder))
        options.tokenizer = v->release->folder;
    else if (v->release->source)
        options.tokenizer = v->release->source->info.tokenizer_folder;
    if (!options.tokenizer) return PIPPIN_OK;
    pippin_model_close(*out);
    return pippin_model_open(v->path, &options, out, err);
}

pippin_status pippin_validation_close_twin(pippin_validation *v, pippin_model *twin, pippin_error *err) {
    const char *op, *label = pippin_model_overflow(v->options->math == PIPPIN_MATH_FP16 ? v->model : twin, &op);
    const char *overflow = label ? pippin_arena_format(v->arena, "%s %s", op, label) : NULL;
    pippin_model_close(twin);
    if (label && !overflow) return pippin_fail_nomem(err);
    pippin_json_put_string(&v->figures, "fp16_overflow", overflow);
    if (overflow) pippin_check_fault(v, "%s is the first operation that overflows fp16", overflow);
    return PIPPIN_OK;
}

/* What earlier checks have settled for later ones. */
typedef struct {
    bool tried, broken;
    pippin_status loaded;
    pippin_error why;
} standing;

static pippin_status load(pippin_validation *v, pippin_error *err) {
    if (!v->linked) PIPPIN_TRY(pippin_package_read_with(pippin_package_read_into, v->path, &v->graph, err));
    PIPPIN_TRY(pippin_validation_open(v, v->options->math, &v->model, err));
    return v->linked ? pippin_model_read_graph(v->model, &v->graph, err) : PIPPIN_OK;
}

/* A part is checked as it is stored. What the model computes is checked once, on all parts together. */
static bool applies(const pippin_validation *v, unsigned needs) {
    if (needs & FOR_NEURAL_ENGINE && v->options->target != PIPPIN_TARGET_NEURAL_ENGINE) return false;
    if (needs & FOR_LANGUAGE && v->model && !v->model->decoder.context) return false;
    if (v->linked) return needs & (NEEDS_RUN | NEEDS_SOURCE | ALSO_LINKED);
    if (v->release->in_parts && needs & (NEEDS_RUN | NEEDS_SOURCE)) return false;
    return !(needs & BUNDLES_ONLY) || pippin_validation_in_bundle(v);
}

static pippin_status run_check(pippin_validation *v, size_t index, standing *so_far, pippin_error *err) {
    unsigned needs = checks[index].needs;
    if (!pippin_validation_wants(v->options, v->check)) return pippin_check_skip(v, "left out on request");
    PIPPIN_TRY(pippin_check_tick(v, err));
    if (needs & NEEDS_SOURCE && !v->release->source) return pippin_check_skip(v, "no source was given (--against)");
    if (needs & NEEDS_GRAPH && !so_far->tried) {
        so_far->tried = true;
        so_far->loaded = load(v, &so_far->why);
        /* The first check that needs the package takes the failure, so that skipping "package" cannot hide it. */
        if (so_far->loaded != PIPPIN_OK) return pippin_fail(err, so_far->loaded, "%s", so_far->why.message);
        if (v->release->source) PIPPIN_TRY(pippin_reference_extend(&v->release->source, v->model->info.context, err));
    }
    if (needs & NEEDS_GRAPH && so_far->loaded != PIPPIN_OK) return pippin_check_skip(v, "the package does not load");
    if (needs & NEEDS_RUN && so_far->broken) return pippin_check_skip(v, "the graph cannot run");
    if (needs & NEEDS_RUN && v->model->link_status != PIPPIN_OK)
        return pippin_check_skip(v, "%s", v->model->link_error.message);
    if (needs & NEEDS_RUN && !v->model->info.context && !pippin_model_is_decision(v->model) &&
        !pippin_model_is_encoder(v->model))
        return pippin_check_skip(v, "it is no known kind of language or decision model");
    return checks[index].run(v, err);
}

static pippin_status conclude(pippin_validation *v, pippin_check_result *out, pippin_error *err) {
    if (v->fault_count > PIPPIN_MAX_FAULTS_SHOWN)
        pippin_buffer_format(&v->faults, "; and %zu more", v->fault_count - PIPPIN_MAX_FAULTS_SHOWN);
    const char *detail =
        pippin_arena_format(v->arena, "%s%s%s", pippin_buffer_text(&v->faults),
                            v->faults.size && v->notes.size ? "; " : "", pippin_buffer_text(&v->notes));
    *out = (pippin_check_result){.name = v->check,
                                 .status = v->fault_count ? "failed"
                                           : v->skipped   ? "skipped"
                                                          : "passed",
                                 .detail = detail};
    return detail && !v->faults.failed && !v->notes.failed ? PIPPIN_OK : pippin_fail_nomem(err);
}

static pippin_status run_checks(pippin_validation *v, pippin_check_result *results, bool *ok, pippin_error *err) {
    standing so_far = {0};
    for (size_t i = 0; i < PIPPIN_COUNT(checks); i++) {
        if (!applies(v, checks[i].needs)) continue;
        pippin_buffer_truncate(&v->notes, 0);
        pippin_buffer_truncate(&v->faults, 0);
        v->check = checks[i].name;
        v->fault_count = 0;
        v->skipped = false;
        pippin_error why;
        pippin_status status = run_check(v, i, &so_far, &why);
        if (pippin_ends_validation(status)) return pippin_fail(err, status, "%s", why.message);
        if (status != PIPPIN_OK) pippin_check_fault(v, "%s", why.message);
        PIPPIN_TRY(conclude(v, results++, err));
        if (!v->fault_count) continue;
        *ok = false;
        if (checks[i].needs & GUARDS_RUN) so_far.broken = true;
    }
    return PIPPIN_OK;
}

pippin_status pippin_validation_run(pippin_validation *v, const pippin_check_result **results, bool *ok,
                                    pippin_error *err) {
    pippin_check_result *list = pippin_arena_new(v->arena, pippin_check_result, PIPPIN_COUNT(checks) + 1);
    *results = list;
    *ok = true;
    pippin_status status = list ? run_checks(v, list, ok, err) : pippin_fail_nomem(err);
    pippin_model_close(v->model);
    pippin_graph_destroy(v->graph);
    pippin_buffer_free(&v->notes);
    pippin_buffer_free(&v->faults);
    return status;
}
