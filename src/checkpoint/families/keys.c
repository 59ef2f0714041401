#include "checkpoint/families/keys.h"

#include <float.h>

const pippin_json *pippin_look_up(const pippin_keys *keys, const char *key) {
    for (size_t i = 0; i < PIPPIN_COUNT(keys->objects); i++) {
        const pippin_json *value = pippin_json_get(keys->objects[i], key);
        if (pippin_json_is_set(value)) return value;
    }
    return NULL;
}

pippin_status pippin_read_int(const pippin_keys *keys, const char *key, int32_t low, int32_t high, int32_t *out) {
    const pippin_json *value = pippin_look_up(keys, key);
    if (!value) return *out >= 0 ? PIPPIN_OK : pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is missing", key);
    if (!pippin_json_is(value, PIPPIN_JSON_INTEGER))
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is not an integer", key);
    int64_t number;
    if (!pippin_json_int(value, &number) || number < low || number > high)
        return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is %.40s, but must be from %d to %d", key, value->text,
                           low, high);
    *out = (int32_t)number;
    return PIPPIN_OK;
}

pippin_status pippin_read_positive(const pippin_keys *keys, const char *key, double *out) {
    const pippin_json *value = pippin_look_up(keys, key);
    if (!value) return *out > 0 ? PIPPIN_OK : pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is missing", key);
    if (pippin_json_number(value, out) && *out >= FLT_MIN && *out <= FLT_MAX) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is not a positive number that fp32 can hold", key);
}

pippin_status pippin_read_unless_zero(const pippin_keys *keys, const char *key, double *out) {
    const pippin_json *value = pippin_look_up(keys, key);
    double number;
    return !value || (pippin_json_number(value, &number) && number == 0) ? PIPPIN_OK
                                                                         : pippin_read_positive(keys, key, out);
}

pippin_status pippin_read_switch(const pippin_keys *keys, const char *key, bool *out) {
    const pippin_json *value = pippin_look_up(keys, key);
    if (!value || pippin_json_bool(value, out)) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is neither true nor false", key);
}

pippin_status pippin_read_name(const pippin_keys *keys, const char *key, const char **out) {
    const pippin_json *value = pippin_look_up(keys, key);
    if (value) *out = pippin_json_string(value);
    return *out ? PIPPIN_OK
                : pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "%s is %s", key, value ? "not a string" : "missing");
}

bool pippin_is_absent(const pippin_keys *keys, const char *key) {
    for (size_t i = 0; i < PIPPIN_COUNT(keys->objects); i++)
        if (pippin_json_get(keys->objects[i], key)) return false;
    return true;
}

bool pippin_is_in_use(const pippin_json *value) {
    double number;
    if (pippin_json_number(value, &number)) return number != 0;
    return pippin_json_is(value, PIPPIN_JSON_BOOL) ? value->boolean : value && value->count;
}
