/* ANEMLL's convention. Both functions have fixed shapes and a mask over the whole cache. */
#include "conventions/anemll.h"

#include <math.h>

#include "conventions/split.h"
#include "conventions/table.h"

enum { STEP, PREFILL, FUNCTIONS };
static const char *const function_names[FUNCTIONS] = {PIPPIN_SPLIT_STEP, PIPPIN_SPLIT_PREFILL};

static bool has_fixed_shapes(const pippin_ports *ports) {
    const pippin_feature *mask = ports->of[PIPPIN_ROLE_CAUSAL_MASK];
    int64_t rows = pippin_shape_from_end(&mask->shape, 2), slots = pippin_shape_from_end(&mask->shape, 1);
    return rows > 0 && rows <= slots && rows <= (ports->of[PIPPIN_ROLE_LOGITS] ? 1 : PIPPIN_SPLIT_MAX_BATCH) &&
           pippin_caches_span_mask(ports) && pippin_shape_equal(&mask->shape, &PIPPIN_SHAPE(1, 1, rows, slots)) &&
           pippin_shape_equal(&ports->of[PIPPIN_ROLE_TOKENS]->shape, &PIPPIN_SHAPE(1, rows)) &&
           pippin_shape_equal(&ports->of[PIPPIN_ROLE_POSITIONS]->shape, &PIPPIN_SHAPE(rows));
}

static pippin_status link_parts(pippin_linker *linker) {
    pippin_graph *graph = linker->graph;
    pippin_anemll_parts names;
    PIPPIN_TRY(pippin_anemll_find_parts(&graph->arena, linker->folder, &names, linker->err));
    linker->vocabulary = names.vocabulary;
    pippin_part parts[FUNCTIONS][PIPPIN_MAX_PARTS];
    size_t counts[FUNCTIONS] = {0};
    for (int i = 0; names.embeddings && i < FUNCTIONS; i++) /* Each needs nodes of its own. */
        PIPPIN_TRY(pippin_part_read(linker, names.embeddings, &parts[i][counts[i]++]));
    for (size_t chunk = 0; chunk < names.chunk_count; chunk++) {
        pippin_part part;
        PIPPIN_TRY(pippin_part_read(linker, names.chunks[chunk], &part));
        for (int i = 0; i < FUNCTIONS; i++) {
            if (!(part.function = pippin_graph_function(graph, function_names[i])))
                return pippin_fail(linker->err, PIPPIN_ERR_UNSUPPORTED, "%s: it has no function %s", part.path,
                                   function_names[i]);
            parts[i][counts[i]++] = part;
        }
    }
    if (names.head) PIPPIN_TRY(pippin_part_read(linker, names.head, &parts[STEP][counts[STEP]++]));
    if (!(graph->functions = pippin_arena_new(&graph->arena, pippin_function, FUNCTIONS)))
        return pippin_fail_nomem(linker->err);
    graph->function_count = FUNCTIONS;
    graph->default_function = STEP;
    for (int i = 0; i < FUNCTIONS; i++)
        PIPPIN_TRY(pippin_link(linker, parts[i], counts[i], function_names[i], i == STEP, &graph->functions[i]));
    return PIPPIN_OK;
}

const pippin_convention pippin_anemll_convention = {
    .name = "split",
    .contract = "One of the parts that meta.yaml lists. Pass hidden_states from the embedding through the chunks, "
                "which share one state, to the head, and join its logits. current_pos is the first of position_ids. "
                "A row of causal_mask is 0 up to its position. prefill takes batch_size tokens, padded on the right.",
    .ports = {PIPPIN_LINKED_INPUTS, PIPPIN_LINKED_FIRST_SLOT,
              PIPPIN_LINKED_LOGITS, [PIPPIN_ROLE_KV] = {.name = "kv_cache"}},
    .blocked = -INFINITY,
    .prefill = PIPPIN_SPLIT_PREFILL,
    .check = has_fixed_shapes,
    .wires = (const pippin_input_wire[]){{"input_ids", PIPPIN_GIVEN_TOKENS},
                                         {PIPPIN_SPLIT_HIDDEN, PIPPIN_GIVEN_HIDDEN, true},
                                         {"position_ids", PIPPIN_GIVEN_POSITIONS},
                                         {"causal_mask", PIPPIN_GIVEN_MASK},
                                         {"current_pos", PIPPIN_GIVEN_FIRST_SLOT},
                                         {PIPPIN_SPLIT_UNREAD, PIPPIN_GIVEN_WRITE_MASK, true},
                                         {0}},
    .hidden_output = PIPPIN_SPLIT_CHUNK_OUTPUT,
    .shares_states = true,
    .stands_alone = true,
    .manifests = {PIPPIN_ANEMLL_META},
    .link = link_parts,
};
