#include "conventions/convention.h"

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/file.h"
#include "conventions/table.h"
#include "formats/package.h"
#include "pippin/model.h"

static const pippin_convention *const conventions[] = {&pippin_stateful_convention, &pippin_hybrid_convention,
                                                       &pippin_stateless_convention, &pippin_anemll_convention};

const pippin_convention *pippin_convention_at(size_t index) {
    return index < PIPPIN_COUNT(conventions) ? conventions[index] : NULL;
}

const pippin_convention *pippin_convention_for(bool caches, bool recurs) {
    return !caches ? &pippin_stateless_convention : recurs ? &pippin_hybrid_convention : &pippin_stateful_convention;
}

const pippin_convention *pippin_convention_of_folder(const char *folder) {
    for (size_t i = 0; i < PIPPIN_COUNT(conventions); i++)
        if (conventions[i]->manifest && pippin_folder_has(folder, conventions[i]->manifest))
            return pippin_is_package(folder) ? NULL : conventions[i];
    return NULL;
}

const char *pippin_model_manifest_name(size_t index) {
    for (size_t i = 0; i < PIPPIN_COUNT(conventions); i++)
        if (conventions[i]->manifest && !index--) return conventions[i]->manifest;
    return NULL;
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
    if (!assign(out, &function->inputs, PIPPIN_ROLE_TOKENS, PIPPIN_ROLE_KEYS) ||
        !assign(out, &function->states, PIPPIN_ROLE_KEYS, PIPPIN_ROLE_LOGITS))
        return false;
    if (needs_logits) assign(out, &function->outputs, PIPPIN_ROLE_LOGITS, PIPPIN_ROLE_COUNT);
    for (pippin_role role = 0; role < (needs_logits ? PIPPIN_ROLE_COUNT : PIPPIN_ROLE_LOGITS); role++)
        if (convention->ports[role].name && !convention->ports[role].optional && !out->of[role]) return false;
    return !convention->check || convention->check(out);
}

static void list_features(pippin_buffer *out, const char *title, const pippin_features *features) {
    for (size_t i = 0; i < features->count; i++)
        pippin_buffer_format(out, "%s%s", i ? ", " : title, features->items[i].name);
}

pippin_status pippin_ports_refuse(const pippin_function *function, pippin_error *err) {
    pippin_buffer text = {0};
    for (size_t i = 0; i < PIPPIN_COUNT(conventions); i++)
        pippin_buffer_format(&text, "%s%s", i ? ", " : "", conventions[i]->name);
    list_features(&text, "); its inputs are ", &function->inputs);
    if (!function->inputs.count) pippin_buffer_add_text(&text, "); it has no inputs");
    list_features(&text, "; its states are ", &function->states);
    list_features(&text, "; its outputs are ", &function->outputs);
    pippin_error_set(err, "function %s is not a language model of a known kind (%s", function->name,
                     pippin_buffer_text(&text));
    pippin_buffer_free(&text);
    return PIPPIN_ERR_UNSUPPORTED;
}
