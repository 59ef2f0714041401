/* Reads a model's packages, for a graph that will be optimised. */
#ifndef PIPPIN_CONVENTIONS_PACKAGES_H
#define PIPPIN_CONVENTIONS_PACKAGES_H

#include "graph/graph.h"

pippin_status pippin_check_plain(const pippin_function *functions, size_t count, pippin_error *err);
/* `path` is a package, or a folder of parts with a convention's manifest. The caller owns `*out`, NULL on failure. */
pippin_status pippin_packages_read(const char *path, pippin_graph **out, pippin_error *err);

#endif
