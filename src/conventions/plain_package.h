/* Packages hold MIL's ops alone. The passes trust a composite to be as a builder or a pattern made it, so one that a
 * file names must not reach them. */
#ifndef PIPPIN_CONVENTIONS_PLAIN_PACKAGE_H
#define PIPPIN_CONVENTIONS_PLAIN_PACKAGE_H

#include "graph/graph.h"

pippin_status pippin_check_plain(const pippin_function *functions, size_t count, pippin_error *err);
/* Reads a package, a compiled folder or a split model, for a graph that will be optimised. */
pippin_status pippin_plain_package_read(const char *path, pippin_graph **out, pippin_error *err);

#endif
