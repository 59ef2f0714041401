/* What a graph's weights are stored as. */
#ifndef PIPPIN_TASKS_INSPECT_WEIGHTS_H
#define PIPPIN_TASKS_INSPECT_WEIGHTS_H

#include "base/json.h"
#include "graph/graph.h"

/* Writes the members "weight_bytes" and "weights". Data that several ops or functions share counts once. */
pippin_status pippin_report_weights(pippin_json_writer *json, const pippin_graph *graph, pippin_error *err);

#endif
