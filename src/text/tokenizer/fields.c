#include "text/tokenizer/fields.h"

#include "text/tokenizer/unicode.h"

pippin_status pippin_step_refuse(const pippin_json *step, const char *role, pippin_error *err) {
    const char *type = pippin_json_string(pippin_json_get(step, "type"));
    if (!type) return pippin_fail(err, PIPPIN_ERR_FORMAT, "the %s has no type", role);
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the %s %.60s is not supported", role, type);
}

pippin_status pippin_step_string(const pippin_json *step, const char *key, const pippin_json **out, pippin_error *err) {
    *out = pippin_json_get(step, key);
    if (pippin_json_is(*out, PIPPIN_JSON_STRING)) return PIPPIN_OK;
    const char *type = pippin_json_string(pippin_json_get(step, "type"));
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "%s has no string \"%s\"", type ? type : "the model", key);
}

pippin_status pippin_metaspace_read(pippin_metaspace *metaspace, const pippin_json *step, pippin_error *err) {
    static const char *const schemes[] = {"always", "first", "never"};
    const pippin_json *replacement;
    PIPPIN_TRY(pippin_step_string(step, "replacement", &replacement, err));
    if (replacement->count != pippin_character_size(replacement->text[0]))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "Metaspace's replacement is not one character");
    *metaspace = (pippin_metaspace){.size = replacement->count, .splits = pippin_step_flag(step, "split", true)};
    memcpy(metaspace->replacement, replacement->text, replacement->count);
    const char *scheme = pippin_json_string(pippin_json_get(step, "prepend_scheme"));
    if (!pippin_step_flag(step, "add_prefix_space", true)) scheme = "never"; /* The older spelling. */
    for (size_t i = 0; i < PIPPIN_COUNT(schemes); i++) {
        metaspace->prepend = i;
        if (!scheme || !strcmp(scheme, schemes[i])) return PIPPIN_OK;
    }
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "the prepend_scheme %.60s is not supported", scheme);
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
