#include "model/source.h"

#include "base/file.h"
#include "checkpoint/backbone.h"
#include "checkpoint/families/family.h"

#define ADVICE "name the checkpoint that it was made from with --source MODEL"

/* The caller closes `*out` whatever the result. */
static pippin_status open_source(const pippin_source *source, const char *folder, const char *lacking,
                                 pippin_checkpoint *out, pippin_error *err) {
    *out = (pippin_checkpoint){0};
    if (source->path || pippin_folder_has(folder, "config.json"))
        return pippin_checkpoint_open_adapted(out, source->path ? source->path : folder, NULL, err);
    return pippin_fail(err, PIPPIN_ERR_IO, "it leaves out %s; " ADVICE ", or put its config.json in %s", lacking,
                       folder);
}

static pippin_status embed_from(pippin_checkpoint *checkpoint, pippin_builder *builder, pippin_value *ids,
                                pippin_shape shape, pippin_value *head, pippin_value **out, pippin_error *err) {
    pippin_model_config config;
    PIPPIN_TRY(pippin_checkpoint_model(checkpoint, &config, err));
    if (config.embedding_scale != 1 || config.modules.positions || config.layer_inputs.width)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "it leaves out the embedding, which for %s is more than a look-up, and it is not known how "
                           "much of that the package does",
                           config.model_type);
    bool stored = pippin_weights_name(checkpoint->folder);
    if (!stored && !(config.tied && head && pippin_shape_equal(&head->type.shape, &shape)))
        return pippin_fail(err, PIPPIN_ERR_IO, "it leaves out the embedding, and %s; " ADVICE ", with its weights",
                           config.tied ? "its head cannot stand in" : "config.json does not tie that to the head");
    const char *path = builder->graph->path;
    pippin_status status = stored ? pippin_checkpoint_map(checkpoint, builder->graph, NULL, err) : PIPPIN_OK;
    builder->graph->path = path;
    PIPPIN_TRY(status);
    pippin_backbone backbone = pippin_backbone_of(builder, checkpoint, &config, PIPPIN_QUANTIZE_NONE, err);
    pippin_value *table =
        stored ? pippin_backbone_matrix(&backbone, config.modules.embedding, shape.dims[0], shape.dims[1]) : head;
    *out = pippin_build_gather(builder, table, ids, 0);
    if (*out) (*out)->type.dtype = PIPPIN_FP16; /* Whatever type the table is stored in. */
    return pippin_backbone_status(&backbone);
}

static pippin_status embed(const pippin_source *source, const char *folder, pippin_builder *builder, pippin_value *ids,
                           pippin_shape table, pippin_value *head, pippin_value **out, pippin_error *err) {
    pippin_checkpoint checkpoint;
    pippin_status status = open_source(source, folder, "the embedding", &checkpoint, err);
    if (status == PIPPIN_OK) status = embed_from(&checkpoint, builder, ids, table, head, out, err);
    pippin_checkpoint_close(&checkpoint);
    builder->label = NULL;
    return status;
}

/* Only the rotation's keys are read, so the family need not be one that pippin converts. The base has no default here,
 * since a file that lacks it may never have been the source's. */
static pippin_status read_rope(const pippin_json *json, int32_t width, pippin_model_config *config, pippin_error *err) {
    const pippin_keys *keys = &(pippin_keys){.objects = {pippin_json_get(json, "text_config"), json}, .err = err};
    pippin_keys nested = {.objects = {pippin_look_up(keys, "rope_scaling"), pippin_look_up(keys, "rope_parameters")}};
    if (!pippin_look_up(keys, "rope_theta") && !pippin_look_up(&nested, "rope_theta"))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "has no rope_theta, the base of the rotation; " ADVICE);
    int32_t hidden = 0, heads = 0;
    PIPPIN_TRY(pippin_read_int(keys, "hidden_size", 1, PIPPIN_MAX_WIDTH, &hidden));
    PIPPIN_TRY(pippin_read_int(keys, "num_attention_heads", 1, PIPPIN_MAX_HEADS, &heads));
    int32_t size = heads && hidden >= heads ? hidden / heads : width;
    PIPPIN_TRY(pippin_read_int(keys, "head_dim", 1, PIPPIN_MAX_HEAD_SIZE, &size));
    PIPPIN_TRY(pippin_read_int(keys, "max_position_embeddings", 1, INT32_MAX, &config->max_positions));
    pippin_rope_source rope = {.head_size = size, .fraction = width < size ? (width + 0.5) / size : 1};
    PIPPIN_TRY(pippin_find_rope(keys, &rope));
    PIPPIN_TRY(pippin_read_rope(&rope, config, &config->rope));
    if (config->rope.size == width) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "rotates %d elements of a head, but the package takes %d",
                       config->rope.size, width);
}

static pippin_status rotate(const pippin_source *source, const char *folder, pippin_builder *builder,
                            pippin_value *positions, int32_t width, int32_t limit, pippin_rotation *out,
                            pippin_error *err) {
    pippin_checkpoint checkpoint;
    pippin_model_config config = {.model_type = "a linked package", .max_positions = limit};
    pippin_status status = open_source(source, folder, "the base of the rotation", &checkpoint, err);
    if (status == PIPPIN_OK && (status = read_rope(checkpoint.config, width, &config, err)) != PIPPIN_OK)
        pippin_error_prepend(err, "%s", checkpoint.config_path);
    pippin_backbone backbone = {.builder = builder, .config = &config, .err = err};
    if (status == PIPPIN_OK) pippin_backbone_set_positions(&backbone, positions, limit, limit);
    *out = backbone.full.rotation;
    pippin_checkpoint_close(&checkpoint);
    builder->label = NULL;
    return status;
}

pippin_source pippin_source_at(const char *path) {
    return (pippin_source){.path = path, .embed = embed, .rotate = rotate};
}
