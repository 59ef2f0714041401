#include "text/tokenizer/fields.h"

pippin_status pippin_step_refuse(const pippin_json *step, const char *role, pippin_error *err) {
    const char *type = pippin_json_string(pippin_json_get(step, "type"));
    if (!type) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the %s has no type", role);
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the %s %.60s is not supported; pippin reads byte-level BPE", role,
                       type);
}

pippin_status pippin_steps_read(const pippin_json *step, const char *list_key, pippin_step_reader *read, void *context,
                                pippin_error *err) {
    if (!pippin_json_is_set(step)) return PIPPIN_OK;
    if (!pippin_step_is(step, "Sequence")) return read(context, step, err);
    const pippin_json *list = pippin_json_get(step, list_key);
    if (!pippin_json_is(list, PIPPIN_JSON_ARRAY))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "a Sequence has no list \"%s\"", list_key);
    for (size_t i = 0; i < list->count; i++)
        PIPPIN_TRY(pippin_steps_read(&list->items[i], list_key, read, context, err));
    return PIPPIN_OK;
}
