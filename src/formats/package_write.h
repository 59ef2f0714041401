/* Writes a graph of plain MIL ops as a package. The bytes depend on the graph alone. */
#ifndef PIPPIN_FORMATS_PACKAGE_WRITE_H
#define PIPPIN_FORMATS_PACKAGE_WRITE_H

#include "formats/digest.h"
#include "graph/graph.h"

enum { PIPPIN_PACKAGE_FILES = 3 };
extern const char *const pippin_package_file_names[PIPPIN_PACKAGE_FILES]; /* The model's is the first. */

/* A value that is no input and has neither a producer nor data is a pending constant, such as a weight that is yet to
 * be quantised. This writes its elements. Each is asked for once, in the order in which the ops first read them. */
typedef pippin_status pippin_pending_writer(void *context, const pippin_value *constant, pippin_output *to,
                                            pippin_error *err);

/* `path` is a new folder. Outputs are distinct results of ops. `files` get paths from that folder. */
pippin_status pippin_package_write(const pippin_graph *graph, const char *path, pippin_pending_writer *write_pending,
                                   void *context, pippin_file_record files[PIPPIN_PACKAGE_FILES], pippin_error *err);

#endif
