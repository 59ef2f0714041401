#include "conventions/packages.h"

#include "conventions/convention.h"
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
    const pippin_convention *convention = pippin_convention_of_folder(path);
    PIPPIN_TRY((convention ? convention->link : pippin_package_read_into)(graph, path, err));
    pippin_status status = pippin_check_plain(graph->functions, graph->function_count, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

pippin_status pippin_packages_read(const char *path, pippin_graph **out, pippin_error *err) {
    return pippin_package_read_with(read_plain, path, out, err);
}
