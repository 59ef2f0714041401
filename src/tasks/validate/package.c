/* The package as a whole: its sizes, its version, and whether its graph holds together. */
#include <inttypes.h>
#include <sys/stat.h>

#include "formats/schema.h"
#include "tasks/validate/validation.h"

enum { FIRST_WITH_FUNCTIONS = 9 };

/* In the order of pippin_opsets. */
static const pippin_minimum_os systems[PIPPIN_OPSET_COUNT] = {{15, 12}, {16, 13}, {17, 14}, {18, 15}, {26, 26}};

const pippin_minimum_os *pippin_minimum_os_of(const pippin_graph *graph) {
    for (size_t i = 0; i < PIPPIN_OPSET_COUNT; i++)
        if (pippin_opsets[i].specification == graph->specification) return &systems[i];
    return NULL;
}

static void report_size(pippin_validation *v, const char *key, const char *what, uint64_t bytes) {
    pippin_json_put_int(&v->figures, key, (int64_t)bytes);
    if (bytes < 100000)
        pippin_check_note(v, "%s %" PRIu64 " bytes", what, bytes);
    else
        pippin_check_note(v, "%s %.1f MB", what, (double)bytes / 1e6);
}

pippin_status pippin_validation_measure(pippin_validation *v, uint64_t *total, uint64_t *weights, pippin_error *err) {
    const char **paths;
    size_t count;
    *total = *weights = 0;
    PIPPIN_TRY(pippin_validation_list_files(v, &paths, &count, err));
    for (size_t i = 0; i < count; i++) {
        struct stat file;
        if (stat(paths[i], &file)) continue;
        *total += (uint64_t)file.st_size;
        if (strstr(paths[i] + strlen(v->path), "/weights/")) *weights += (uint64_t)file.st_size;
    }
    return PIPPIN_OK;
}

/* That it loads has been found by now. */
pippin_status pippin_check_package(pippin_validation *v, pippin_error *err) {
    uint64_t total, weights;
    PIPPIN_TRY(pippin_validation_measure(v, &total, &weights, err));
    report_size(v, "package_bytes", "in all", total);
    report_size(v, "weight_bytes", "weights", weights);
    report_size(v, "state_bytes", "state", v->model->info.state_bytes);
    return PIPPIN_OK;
}

pippin_status pippin_check_specification(pippin_validation *v, pippin_error *err) {
    const pippin_graph *graph = v->graph;
    int version = graph->specification;
    pippin_json_put_int(&v->figures, "specification", version);
    for (size_t i = 0; i < graph->function_count; i++)
        for (const pippin_opset *opset = pippin_opsets; opset < pippin_opsets + PIPPIN_OPSET_COUNT; opset++)
            if (opset->ios == graph->functions[i].opset && opset->specification > version)
                pippin_check_fault(v, "function %s uses the opset %s, which needs specification %d",
                                   graph->functions[i].name, opset->name, opset->specification);
    if (graph->function_count > 1 && version < FIRST_WITH_FUNCTIONS)
        pippin_check_fault(v, "several functions need specification %d", FIRST_WITH_FUNCTIONS);

    const pippin_json *report;
    int64_t claimed;
    PIPPIN_TRY(pippin_validation_export_report(v, &report, err));
    if (pippin_json_int(pippin_json_get(report, "specification"), &claimed) && claimed != version)
        pippin_check_fault(v, "the export report gives version %" PRId64, claimed);

    const pippin_minimum_os *system = pippin_minimum_os_of(graph);
    if (!system) return pippin_fail(err, PIPPIN_ERR_FORMAT, "%d is no known specification of an ML Program", version);
    pippin_check_note(v, "version %d, for iOS %d and macOS %d or later", version, system->ios, system->macos);
    pippin_json_begin_object(&v->figures, "minimum_os");
    pippin_json_put_int(&v->figures, "ios", system->ios);
    pippin_json_put_int(&v->figures, "macos", system->macos);
    pippin_json_end_object(&v->figures);
    return PIPPIN_OK;
}

/* The compiler leaves out what no output needs, but Apple's parser does not. So such results become outputs too. */
static void list_ends(const pippin_function *function, bool *read, pippin_buffer *ends) {
    pippin_buffer_add(ends, function->outputs.items, function->outputs.count * sizeof(pippin_feature));
    for (size_t i = 0; i < function->outputs.count; i++) read[function->outputs.items[i].value->id] = true;
    for (const pippin_node *node = function->last; node; node = node->previous) {
        for (size_t i = 0; i < node->arg_count; i++) read[node->args[i].value->id] = true;
        if (!node->output_count || read[node->outputs[0]->id] || pippin_node_is_constexpr(node)) continue;
        pippin_feature end = {
            .name = node->outputs[0]->name, .value = node->outputs[0], .dtype = node->outputs[0]->type.dtype};
        pippin_buffer_add(ends, &end, sizeof end);
    }
}

static pippin_status compile_all_ops(pippin_graph *graph, pippin_function *function, pippin_engine *engine, bool *read,
                                     pippin_error *err) {
    pippin_buffer ends = {0};
    list_ends(function, read, &ends);
    pippin_features declared = function->outputs;
    function->outputs = (pippin_features){(void *)ends.data, ends.size / sizeof(pippin_feature)};
    pippin_program *program = NULL;
    pippin_status status = ends.failed
                               ? pippin_fail_nomem(err)
                               : pippin_program_compile(engine, graph, function, PIPPIN_PASSES_NONE, &program, err);
    pippin_program_destroy(program);
    function->outputs = declared;
    pippin_buffer_free(&ends);
    return status;
}

/* Without passes, so that every op is checked as it was written. */
static pippin_status compile_functions(pippin_validation *v, pippin_engine *engine, pippin_error *err) {
    bool *read = pippin_arena_new(v->arena, bool, v->graph->value_count);
    if (!read) return pippin_fail_nomem(err);
    size_t ops = 0, count = v->graph->function_count;
    for (pippin_function *function = v->graph->functions; function < v->graph->functions + count; function++) {
        pippin_status status = pippin_optimize(v->graph, function, PIPPIN_PASSES_NONE, err);
        if (status == PIPPIN_OK) status = compile_all_ops(v->graph, function, engine, read, err);
        if (pippin_ends_validation(status)) return status;
        if (status != PIPPIN_OK) pippin_check_fault(v, "function %s: %s", function->name, err->message);
        for (const pippin_node *node = function->first; node; node = node->next) ops++;
    }
    if (!v->fault_count)
        pippin_check_note(v, "%zu operations in %zu function%s agree in arguments, types and shapes", ops, count,
                          count == 1 ? "" : "s");
    return PIPPIN_OK;
}

pippin_status pippin_check_graph(pippin_validation *v, pippin_error *err) {
    pippin_engine *engine;
    PIPPIN_TRY(pippin_engine_open(1, PIPPIN_MATH_EXACT, &engine, err));
    pippin_status status = compile_functions(v, engine, err);
    pippin_engine_destroy(engine);
    return status;
}
