#include "conventions/packages.h"

#include "base/file.h"
#include "formats/package.h"
#include "ops/op.h"

/* The passes trust a composite to be as a builder or a pattern made it, so one that a file names must not reach them.
 */
// NOLINTNEXTLINE(misc-no-recursion): readers limit the nesting of blocks.
pippin_status pippin_check_plain(const pippin_function *functions, size_t count, pippin_error *err) {
    for (size_t i = 0; i < count; i++) {
        for (const pippin_node *node = functions[i].first; node; node = node->next) {
            const pippin_op_def *def = pippin_op_find(node->op);
            if (def && def->flags & PIPPIN_OP_COMPOSITE) {
                pippin_error_set(err, "this is no Core ML operation");
                return pippin_op_blame(err, PIPPIN_ERR_UNSUPPORTED, node);
            }
            PIPPIN_TRY(pippin_check_plain(node->blocks, node->block_count, err));
        }
    }
    return PIPPIN_OK;
}

static pippin_status read_plain(pippin_graph *graph, const char *path, pippin_error *err) {
    PIPPIN_TRY(pippin_package_read_into(graph, path, err));
    pippin_status status = pippin_check_plain(graph->functions, graph->function_count, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

static pippin_status link_folder(pippin_linker *linker, const char *path) {
    linker->folder = linker->graph->path = pippin_arena_copy(&linker->graph->arena, path, strlen(path));
    pippin_status status = linker->folder ? linker->convention->link(linker) : pippin_fail_nomem(linker->err);
    pippin_linker_close(linker);
    return status;
}

pippin_status pippin_packages_read(const char *path, const pippin_source *source, pippin_graph **out,
                                   pippin_error *err) {
    const pippin_convention *convention = source ? pippin_convention_of_folder(path) : NULL;
    if (!convention) return pippin_package_read_with(read_plain, path, out, err);
    PIPPIN_TRY(pippin_graph_create(out, err));
    pippin_status status =
        link_folder(&(pippin_linker){.convention = convention, .graph = *out, .source = source, .err = err}, path);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_graph_destroy(*out);
    *out = NULL;
    return status;
}

static bool needs_linking(const pippin_convention *convention, const pippin_function *function) {
    if (!convention->stands_alone || !function->states.count ||
        pippin_ports_bind(convention, function, true, &(pippin_ports){0}))
        return false;
    for (const pippin_input_wire *wire = convention->wires; wire->name; wire++)
        if (!wire->optional && !pippin_features_find(&function->inputs, wire->name)) return false;
    return true;
}

pippin_status pippin_package_adapt(pippin_graph *graph, const pippin_source *source, pippin_error *err) {
    const pippin_convention *convention;
    for (size_t i = 0; (convention = pippin_convention_at(i)); i++)
        if (needs_linking(convention, pippin_graph_function(graph, NULL))) break;
    if (!convention || !pippin_is_package(graph->path) || pippin_graph_function(graph, convention->name))
        return PIPPIN_OK;
    size_t count = graph->function_count, chosen = graph->default_function, entries = graph->metadata_count;
    pippin_metadata *metadata = graph->metadata;
    pippin_function *functions = pippin_graph_extend(graph, graph->functions, count, 1, sizeof *functions);
    pippin_linker linker = {.convention = convention,
                            .graph = graph,
                            .folder = pippin_arena_parent(&graph->arena, graph->path),
                            .source = source,
                            .err = err};
    if (!functions || !linker.folder) return pippin_fail_nomem(err);
    /* Linking takes a function's nodes, so it gets a second reading. The weights are mapped once. */
    pippin_status status = read_plain(graph, graph->path, err);
    if (status == PIPPIN_OK) {
        pippin_part part = {.path = graph->path, .function = pippin_graph_function(graph, NULL)};
        status = pippin_link(&linker, &part, 1, convention->name, true, &functions[count]);
    }
    graph->functions = functions;
    graph->function_count = count + (status == PIPPIN_OK);
    graph->default_function = chosen;
    graph->metadata = metadata;
    graph->metadata_count = entries;
    return status;
}
