#include "refusal.h"

#include <stdarg.h>
#include <stdio.h>

void server_refusal_set(server_refusal *out, unsigned status, const char *code, const char *field, const char *format,
                        ...) {
    out->status = status;
    out->code = code;
    snprintf(out->field, sizeof out->field, "%s", field ? field : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->error.message, sizeof out->error.message, format, arguments);
    va_end(arguments);
}

void server_refusal_from(server_refusal *out, pippin_status status, const char *field, const char *message) {
    const char *code = status == PIPPIN_ERR_ARGUMENT      ? "invalid_value"
                       : status == PIPPIN_ERR_LIMIT       ? "limit_exceeded"
                       : status == PIPPIN_ERR_UNSUPPORTED ? "unsupported_value"
                                                          : NULL;
    if (code)
        server_refusal_set(out, 400, code, field, "%s", message);
    else
        server_refusal_set(out, 500, "internal_error", NULL, "%s", message);
}

void server_refusal_write(const server_refusal *refusal, pippin_buffer *out) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_json_begin_object(&json, "error");
    pippin_json_put_string(&json, "message", refusal->error.message);
    pippin_json_put_string(&json, "type", refusal->status >= 500 ? "server_error" : "invalid_request_error");
    pippin_json_put_string(&json, "param", *refusal->field ? refusal->field : NULL);
    pippin_json_put_string(&json, "code", refusal->code);
    pippin_json_end_object(&json);
    pippin_json_end_object(&json);
}
