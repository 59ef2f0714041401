#include "conventions/convention.h"

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/file.h"
#include "conventions/table.h"
#include "formats/package.h"
#include "pippin/model.h"

static const pippin_convention *const conventions[] = {
    &pippin_stateful_convention, &pippin_hybrid_convention,     &pippin_stateless_convention,
    &pippin_anemll_convention,   &pippin_coreml_llm_convention, &pippin_coreml_llm_chunks_convention,
    &pippin_dolphin_convention,  &pippin_fluid_convention};

const pippin_convention *pippin_convention_at(size_t index) {
    return index < PIPPIN_COUNT(conventions) ? conventions[index] : NULL;
}

const pippin_convention *pippin_convention_for(bool caches, bool recurs) {
    return !caches ? &pippin_stateless_convention : recurs ? &pippin_hybrid_convention : &pippin_stateful_convention;
}

const pippin_convention *pippin_convention_of_folder(const char *folder) {
    for (size_t i = 0; i < PIPPIN_COUNT(conventions); i++) {
        const pippin_convention *convention = conventions[i];
        for (size_t j = 0; j < PIPPIN_COUNT(convention->manifests) && convention->manifests[j]; j++)
            if (pippin_folder_has(folder, convention->manifests[j]) &&
                (convention->holds ? convention->holds(folder) : !pippin_is_package(folder)))
                return convention;
    }
    return NULL;
}

const char *pippin_model_manifest_name(size_t index) {
    for (size_t i = 0; i < PIPPIN_COUNT(conventions); i++)
        for (size_t j = 0; j < PIPPIN_COUNT(conventions[i]->manifests); j++)
            if (conventions[i]->manifests[j] && !index--) return conventions[i]->manifests[j];
    return NULL;
}

pippin_function *pippin_generating_function(const pippin_graph *graph, pippin_function *function) {
    for (size_t i = 0; i < PIPPIN_COUNT(conventions) && function == pippin_graph_function(graph, NULL); i++) {
        pippin_function *linked = pippin_graph_function(graph, conventions[i]->name);
        if (linked && conventions[i]->stands_alone) return linked;
    }
    return function;
}

const pippin_feature *pippin_ports_recurrent_output(const pippin_ports *ports, const pippin_feature *input) {
    const char *prefix = ports->convention->ports[PIPPIN_ROLE_RECURRENT].name;
    if (!prefix || !pippin_dtype_is_float(input->dtype) || !pippin_shape_is_concrete(&input->value->type.shape))
        return NULL;
    for (size_t i = 0, size = strlen(prefix); i < ports->function->outputs.count; i++) {
        const pippin_feature *output = &ports->function->outputs.items[i];
        if (!strncmp(output->name, prefix, size) && !strcmp(output->name + size, input->name))
            return pippin_dtype_is_float(output->dtype) ? output : NULL;
    }
    return NULL;
}

/* Every axis but the last may have size 1. */
static bool is_row(const pippin_feature *feature) {
    for (int axis = 0; axis + 1 < feature->lower.rank; axis++)
        if (feature->lower.dims[axis] > 1) return false;
    return feature->lower.rank > 0;
}

static bool plays(const pippin_ports *ports, pippin_role role, const pippin_feature *feature) {
    const pippin_port *port = &ports->convention->ports[role];
    if (!port->name) return false;
    if (role == PIPPIN_ROLE_RECURRENT) return pippin_ports_recurrent_output(ports, feature);
    if (role == PIPPIN_ROLE_KV) return strstr(feature->name, port->name) && feature->shape.rank >= 2;
    bool named = !strcmp(feature->name, port->name) || (port->alias && !strcmp(feature->name, port->alias));
    if (!named || ports->of[role]) return false;
    switch (role) {
    case PIPPIN_ROLE_POSITIONS:
    case PIPPIN_ROLE_PADDING_MASK: return is_row(feature);
    case PIPPIN_ROLE_CAUSAL_MASK: return pippin_dtype_is_float(feature->dtype) && feature->lower.rank >= 2;
    case PIPPIN_ROLE_HIDDEN: return pippin_dtype_is_float(feature->dtype) && feature->lower.rank == 3;
    case PIPPIN_ROLE_KEYS:
    case PIPPIN_ROLE_VALUES: return feature->shape.rank >= 2;
    case PIPPIN_ROLE_LOGITS:
        return pippin_dtype_is_float(feature->value->type.dtype) && feature->value->type.shape.rank >= 2;
    default: return pippin_dtype_is_int(feature->dtype) && is_row(feature);
    }
}

/* Gives each feature one of the roles from `first` up to `end`. False if any has none. */
static bool assign(pippin_ports *ports, const pippin_features *features, pippin_role first, pippin_role end) {
    bool all = true;
    for (size_t i = 0; i < features->count; i++) {
        pippin_role role = first;
        while (role < end && !plays(ports, role, &features->items[i])) role++;
        if (role < end && !ports->of[role]) ports->of[role] = &features->items[i];
        all &= role < end;
    }
    return all;
}

bool pippin_ports_bind(const pippin_convention *convention, const pippin_function *function, bool needs_logits,
                       pippin_ports *out) {
    *out = (pippin_ports){.convention = convention, .function = function};
    /* Linked functions are alike but for their names. A second function marks a convention well enough. */
    if (convention->wires && !convention->prefill && strcmp(function->name, convention->name) != 0) return false;
    if (!assign(out, &function->inputs, PIPPIN_ROLE_TOKENS, PIPPIN_ROLE_KEYS) ||
        !assign(out, &function->states, PIPPIN_ROLE_KEYS, PIPPIN_ROLE_LOGITS))
        return false;
    if (needs_logits) assign(out, &function->outputs, PIPPIN_ROLE_LOGITS, PIPPIN_ROLE_COUNT);
    for (pippin_role role = 0; role < (needs_logits ? PIPPIN_ROLE_COUNT : PIPPIN_ROLE_LOGITS); role++)
        if (convention->ports[role].name && !convention->ports[role].optional && !out->of[role]) return false;
    return !convention->check || convention->check(out);
}

static void list_features(pippin_buffer *out, const char *title, const pippin_features *features) {
    enum { MAX_SHOWN = 8 }; /* A message is cut off at its end, where the advice is. */
    for (size_t i = 0; i < pippin_min(features->count, MAX_SHOWN); i++)
        pippin_buffer_format(out, "%s%.32s", i ? ", " : title, features->items[i].name);
    if (features->count > MAX_SHOWN) pippin_buffer_format(out, " and %zu more", features->count - MAX_SHOWN);
}

/* The index-th input that a convention's packages have. False past the last; it may lack a name. */
static bool stored_input(const pippin_convention *convention, size_t index, pippin_port *out) {
    if (convention->wires)
        *out = (pippin_port){.name = convention->wires[index].name, .optional = convention->wires[index].optional};
    else
        *out = convention->ports[index];
    return convention->wires ? out->name != NULL : index < PIPPIN_ROLE_RECURRENT;
}

/* A shared input counts for twice as much as a missing one counts against it. */
static int likeness(const pippin_convention *convention, const pippin_function *function) {
    bool caches = convention->ports[PIPPIN_ROLE_KEYS].name || convention->ports[PIPPIN_ROLE_KV].name;
    int score = caches == (function->states.count > 0) ? 2 : 0;
    pippin_port port;
    for (size_t i = 0; stored_input(convention, i, &port); i++) {
        if (!port.name) continue;
        bool shared = pippin_features_find(&function->inputs, port.name) ||
                      (port.alias && pippin_features_find(&function->inputs, port.alias));
        score += shared ? 2 : -!port.optional;
    }
    return score;
}

static void describe_nearest(pippin_buffer *out, const pippin_function *function) {
    const pippin_convention *nearest = conventions[0];
    for (size_t i = 1; i < PIPPIN_COUNT(conventions); i++)
        if (likeness(conventions[i], function) > likeness(nearest, function)) nearest = conventions[i];
    pippin_buffer_format(out, ". The nearest convention is %s", nearest->name);
    pippin_port port;
    for (size_t i = 0, shown = 0; stored_input(nearest, i, &port); i++)
        if (port.name && !port.optional) pippin_buffer_format(out, "%s%s", shown++ ? ", " : ", with ", port.name);
    if (*nearest->manifests) pippin_buffer_format(out, "; name the folder of its parts and %s", *nearest->manifests);
}

pippin_status pippin_ports_refuse(const pippin_function *function, pippin_error *err) {
    pippin_buffer text = {0};
    list_features(&text, "its inputs are ", &function->inputs);
    if (!function->inputs.count) pippin_buffer_add_text(&text, "it has no inputs");
    list_features(&text, "; its states are ", &function->states);
    list_features(&text, "; its outputs are ", &function->outputs);
    describe_nearest(&text, function);
    pippin_error_set(err,
                     "function %s is not a language model of a known kind: %s. `pippin predict` calls any function",
                     function->name, pippin_buffer_text(&text));
    pippin_buffer_free(&text);
    return PIPPIN_ERR_UNSUPPORTED;
}
