/* Reads a model's packages, for a graph that will be optimised. */
#ifndef PIPPIN_CONVENTIONS_PACKAGES_H
#define PIPPIN_CONVENTIONS_PACKAGES_H

#include "conventions/link.h"

pippin_status pippin_check_plain(const pippin_function *functions, size_t count, pippin_error *err);
/* `path` is a package, or with a `source` also a folder of parts. The caller owns `*out`, NULL on failure. */
pippin_status pippin_packages_read(const char *path, const pippin_source *source, pippin_graph **out,
                                   pippin_error *err);
/* Where a package is a whole model that needs an app's work, adds the linked function after its own. A failure leaves
 * the graph fit for predictions. */
pippin_status pippin_package_adapt(pippin_graph *graph, const pippin_source *source, pippin_error *err);

#endif
