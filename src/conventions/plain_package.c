#include "conventions/plain_package.h"

#include "conventions/split.h"
#include "formats/package.h"
#include "ops/op.h"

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

pippin_status pippin_plain_package_read(const char *path, pippin_graph **out, pippin_error *err) {
    PIPPIN_TRY((pippin_is_split_model(path) ? pippin_split_read : pippin_package_read)(path, out, err));
    pippin_status status = pippin_check_plain((*out)->functions, (*out)->function_count, err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_graph_destroy(*out);
    *out = NULL;
    return pippin_error_prefix(err, status, "%s", path);
}
