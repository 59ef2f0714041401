#include "checkpoint/adapter.h"

#include "base/file.h"
#include "base/tokenizer_file.h"

#define WEIGHTS_NAME "adapter_model.safetensors"
#define PICKLED_NAME "adapter_model.bin"
#define BASE_LAYER ".base_layer." /* What PEFT calls a module that it has wrapped. */

typedef pippin_checkpoint_tensor tensor;

typedef struct {
    pippin_adapter *adapter;
    const pippin_model_config *model;
    pippin_tensors *base;
    pippin_tensors by_stem; /* The base's own tensors, under their bare names. */
    tensor *tied[2];        /* The table and the head, if they are one in the base. */
    pippin_error *err;
} merger;

bool pippin_is_lone_adapter(const char *folder) {
    return pippin_folder_has(folder, PIPPIN_ADAPTER_CONFIG) && !pippin_weights_name(folder);
}

pippin_status pippin_adapter_locate_base(pippin_arena *arena, const char *folder, const char *given, const char **out,
                                         pippin_error *err) {
    *out = NULL;
    if (!pippin_is_lone_adapter(folder))
        return given ? pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: takes no base model; only an adapter alone does",
                                   folder)
                     : PIPPIN_OK;
    pippin_adapter_config config;
    PIPPIN_TRY(pippin_adapter_config_read(arena, folder, &config, err));
    const char *base = given ? given : config.base;
    if (!*base) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: names no base model; give one (--base)", config.path);
    if (!pippin_is_folder(base))
        return pippin_fail(err, PIPPIN_ERR_IO, "%s: the base model %.300s is no folder here; give one (--base)",
                           config.path, base);
    return (*out = pippin_arena_format(arena, "%s", base)) ? PIPPIN_OK : pippin_fail_nomem(err);
}

const char *pippin_adapter_tokenizer_folder(const char *folder, const char *base) {
    bool own = !base || pippin_folder_has(folder, "tokenizer_config.json") || pippin_tokenizer_file_in(folder);
    return own ? folder : base;
}

const char *pippin_adapter_settings_folder(const char *folder, const char *base) {
    return !base || pippin_folder_has(folder, "generation_config.json") ? folder : base;
}

pippin_status pippin_adapter_open(pippin_adapter *adapter, pippin_arena *arena, const char *folder, pippin_error *err) {
    *adapter = (pippin_adapter){.tensors.arena = arena};
    PIPPIN_TRY(pippin_adapter_config_read(arena, folder, &adapter->config, err));
    bool pickled = !pippin_folder_has(folder, WEIGHTS_NAME) && pippin_folder_has(folder, PICKLED_NAME);
    PIPPIN_TRY(
        pippin_tensors_read(&adapter->tensors, folder, pickled ? PICKLED_NAME : WEIGHTS_NAME, &adapter->file, err));
    if (adapter->tensors.first) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s: the adapter holds no tensors", adapter->file->path);
}

void pippin_adapter_close(pippin_adapter *adapter) {
    pippin_map_free(&adapter->tensors.by_name);
    pippin_mappings_free(adapter->file);
}

static const char *without(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) != 0 ? name : name + strlen(prefix);
}

/* The name in the model that PEFT wrapped. */
static const char *own_name(const tensor *saved) { return without(saved->name, "base_model.model."); }

/* The class that was trained may nest the backbone otherwise than the base's files do. */
static const char *bare(const char *name) {
    for (const char *before = NULL; name != before;) {
        before = name;
        name = without(without(without(name, "model."), "language_model."), "transformer.");
    }
    return name;
}

static bool is_weight_of(const char *name, const char *module) {
    const char *rest = without(bare(name), bare(module));
    return !strcmp(rest, ".weight") || !strcmp(rest, BASE_LAYER "weight");
}

int32_t pippin_adapter_vocabulary(const pippin_adapter *adapter, const pippin_model_config *model) {
    for (const tensor *saved = adapter->tensors.first; saved; saved = saved->next) {
        int64_t rows = pippin_shape_from_end(&saved->shape, 2);
        if (is_weight_of(own_name(saved), model->modules.embedding) && rows >= 1 && rows <= PIPPIN_MAX_WIDTH)
            return (int32_t)rows;
    }
    return model->vocabulary;
}

static tensor *find_in_base(const merger *m, const char *module, const char *member) {
    return pippin_tensors_find(&m->by_stem, bare(module), SIZE_MAX, member);
}

static pippin_status list_by_stem(merger *m, tensor *each) {
    const char *stem = bare(each->name);
    return pippin_map_put(&m->by_stem.by_name, stem, strlen(stem), each) ? PIPPIN_OK : pippin_fail_nomem(m->err);
}

/* An adapter may change one of a tied pair and not the other, so each needs its own entry. */
static pippin_status untie(merger *m) {
    tensor *table = find_in_base(m, m->model->modules.embedding, ".weight");
    tensor *head = find_in_base(m, m->model->modules.head, ".weight");
    if (!m->model->tied || (!table && !head)) return PIPPIN_OK;
    if (!table || !head) {
        const char *known = (table ? table : head)->name;
        const char *outer = without(known, "language_model.") == known ? "" : "language_model.";
        const char *name = pippin_arena_format(m->base->arena, "%s%s%s.weight", outer, table ? "" : "model.",
                                               table ? m->model->modules.head : m->model->modules.embedding);
        if (!name) return pippin_fail_nomem(m->err);
        PIPPIN_TRY(pippin_tensors_add(m->base, name, table ? table : head, m->err));
        PIPPIN_TRY(list_by_stem(m, *(table ? &head : &table) = m->base->last));
    }
    if (pippin_tensors_equal(table, head)) m->tied[0] = table, m->tied[1] = head;
    return PIPPIN_OK;
}

static void replace(tensor *old, tensor *saved) {
    *old = (tensor){old->next, old->name, saved->file, saved->shape, saved->stored};
    saved->skipped = true;
}

/* The weight or bias of a wrapped module is loaded into the base's own, and so into one that is tied to it. */
static pippin_status replace_wrapped(merger *m, tensor *saved) {
    const char *name = own_name(saved), *wrapper = strstr(name, BASE_LAYER);
    if (!wrapper) return PIPPIN_OK;
    const char *module = pippin_arena_copy(m->base->arena, name, (size_t)(wrapper - name));
    if (!module) return pippin_fail_nomem(m->err);
    tensor *old = find_in_base(m, module, wrapper + strlen(BASE_LAYER) - 1);
    if (!old) return PIPPIN_OK;
    replace(old, saved);
    if (old == m->tied[0] || old == m->tied[1]) replace(m->tied[old == m->tied[0]], saved);
    return PIPPIN_OK;
}

/* Modules that were trained in full, and biases. */
static pippin_status replace_whole(merger *m, tensor *saved) {
    tensor *old = find_in_base(m, own_name(saved), "");
    if (old) replace(old, saved);
    return PIPPIN_OK;
}

static pippin_status take_part(merger *m, const tensor *down, size_t stem, const char *suffix, pippin_shape shape,
                               const pippin_stored_tensor **out) {
    tensor *part = pippin_tensors_find(&m->adapter->tensors, down->name, stem, suffix);
    if (!part)
        return pippin_fail(m->err, PIPPIN_ERR_FORMAT, "%s: tensor %.*s%s is missing", down->file, (int)stem, down->name,
                           suffix);
    part->skipped = true;
    *out = part->stored;
    return pippin_check_tensor(part, shape, "the base model, with " PIPPIN_ADAPTER_CONFIG ",", m->err);
}

static pippin_status add_update(merger *m, tensor *down) {
    const pippin_adapter_config *config = &m->adapter->config;
    bool embedding = pippin_ends_with(down->name, ".lora_embedding_A");
    const char *a = embedding ? ".lora_embedding_A" : ".lora_A.weight",
               *b = embedding ? ".lora_embedding_B" : ".lora_B.weight";
    const char *name = own_name(down);
    if (!pippin_ends_with(name, a)) return PIPPIN_OK;
    size_t stem = strlen(down->name) - strlen(a);
    const char *module = pippin_arena_copy(m->base->arena, name, strlen(name) - strlen(a));
    if (!module) return pippin_fail_nomem(m->err);
    tensor *weight = find_in_base(m, module, ".weight");
    if (!weight || weight->shape.rank != 2 || weight->update.down) return PIPPIN_OK;

    bool head = !strcmp(bare(module), m->model->modules.head);
    struct pippin_tensor_update *update = &weight->update;
    /* PEFT goes by the kind of layer, whatever fan_in_fan_out says. A Conv1D has its inputs first. */
    update->transposed = embedding || (!head && m->model->transposed);
    int64_t outputs = weight->shape.dims[update->transposed], inputs = weight->shape.dims[!update->transposed];
    int32_t rank;
    if (!(head && config->ties)) PIPPIN_TRY(pippin_adapter_check_target(config, module, m->err));
    PIPPIN_TRY(pippin_adapter_scale(config, module, &rank, &update->scale, m->err));
    PIPPIN_TRY(take_part(m, down, stem, a, PIPPIN_SHAPE(rank, inputs), &update->down));
    PIPPIN_TRY(take_part(m, down, stem, b, PIPPIN_SHAPE(outputs, rank), &update->up));
    if (!config->dora) return PIPPIN_OK;
    if (update->transposed)
        return pippin_fail(m->err, PIPPIN_ERR_UNSUPPORTED, "%s: use_dora is supported for linear layers, not for %s",
                           config->path, module);
    return take_part(m, down, stem, ".lora_magnitude_vector", PIPPIN_SHAPE(outputs), &update->magnitudes);
}

static pippin_status add_leftover(merger *m, tensor *saved) {
    return saved->skipped ? PIPPIN_OK : pippin_tensors_add(m->base, own_name(saved), saved, m->err);
}

static pippin_status merge(merger *m) {
    static pippin_status (*const steps[])(merger *, tensor *) = {replace_wrapped, replace_whole, add_update,
                                                                 add_leftover};
    for (tensor *each = m->base->first; each; each = each->next) PIPPIN_TRY(list_by_stem(m, each));
    PIPPIN_TRY(untie(m));
    for (size_t i = 0; i < PIPPIN_COUNT(steps); i++)
        for (tensor *saved = m->adapter->tensors.first; saved; saved = saved->next) PIPPIN_TRY(steps[i](m, saved));
    return PIPPIN_OK;
}

pippin_status pippin_adapter_apply(pippin_adapter *adapter, const pippin_model_config *model, pippin_tensors *base,
                                   pippin_error *err) {
    merger m = {.adapter = adapter, .model = model, .base = base, .err = err};
    pippin_status status = merge(&m);
    pippin_map_free(&m.by_stem.by_name);
    return status;
}
