/* Core ML packages, X.mlpackage, that hold an ML Program. A compiled folder (compiled.h) counts as one. */
#ifndef PIPPIN_FORMATS_PACKAGE_H
#define PIPPIN_FORMATS_PACKAGE_H

#include "graph/graph.h"

/* Whether `path` is meant as a package, sound or not: a folder named *.mlpackage, one with a Manifest.json, or a
 * compiled one. */
bool pippin_is_package(const char *path);
/* Which of a folder's entries are its models: compiled ones only where there is no package, which they usually copy. */
const char *pippin_package_extension(const char *const *names, size_t count);

typedef pippin_status pippin_package_reader(pippin_graph *graph, const char *path, pippin_error *err);
/* Replaces the graph's functions and metadata with the package's. The earlier ones stay valid, to be linked. Constants
 * point into the package's files, which stay mapped. What is checked is the format: sizes, names, types, and that the
 * description matches each function. Whether an op exists and suits its arguments is for the compiler to say. */
pippin_package_reader pippin_package_read_into;
/* Has `reader` fill a new graph. The caller owns `*out`, which is NULL on failure. */
pippin_status pippin_package_read_with(pippin_package_reader *reader, const char *path, pippin_graph **out,
                                       pippin_error *err);

#endif
