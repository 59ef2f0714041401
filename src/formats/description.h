/* The ModelDescription message: a model's functions as callers see them, and its metadata. */
#ifndef PIPPIN_FORMATS_DESCRIPTION_H
#define PIPPIN_FORMATS_DESCRIPTION_H

#include "formats/protobuf.h"
#include "graph/graph.h"

enum {
    PIPPIN_MAX_FUNCTIONS = 1024,
    PIPPIN_MAX_FEATURES = 4096, /* A function's inputs, its states, its outputs: each. */
    PIPPIN_MAX_ENUMERATED_SHAPES = 128,
    PIPPIN_MAX_METADATA = 4096
};

/* The types that classify's label and dictionary have in a graph (see pippin_presentation). */
extern const pippin_type pippin_classify_types[2];

/* Gives an empty graph its metadata and its functions. They have no nodes yet, and their features no values. */
pippin_status pippin_description_read(pippin_graph *graph, pippin_proto description, pippin_error *err);

/* Joins a function's input or state, or its output, to the feature of that name, when the two agree. */
pippin_status pippin_description_bind_input(pippin_function *function, pippin_value *value, pippin_error *err);
pippin_status pippin_description_bind_output(pippin_function *function, pippin_value *value, pippin_error *err);
pippin_status pippin_description_check_bound(const pippin_function *function, pippin_error *err);

#endif
