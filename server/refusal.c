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

static void put_error(pippin_json_writer *json, const server_refusal *refusal, const char *type) {
    pippin_json_begin_object(json, "error");
    pippin_json_put_string(json, "message", refusal->error.message);
    pippin_json_put_string(json, "type", type);
    pippin_json_put_string(json, "param", *refusal->field ? refusal->field : NULL);
    pippin_json_put_string(json, "code", refusal->code);
    pippin_json_end_object(json);
}

void server_refusal_put(pippin_json_writer *json, const server_refusal *refusal) {
    put_error(json, refusal, refusal->status >= 500 ? "server_error" : "invalid_request_error");
}

void server_refusal_write(const server_refusal *refusal, pippin_buffer *out) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    server_refusal_put(&json, refusal);
    pippin_json_end_object(&json);
}

static const char *anthropic_type(unsigned status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
    }
}

void server_refusal_write_anthropic(const server_refusal *refusal, pippin_buffer *out) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "type", "error");
    put_error(&json, refusal, anthropic_type(refusal->status));
    pippin_json_end_object(&json);
}
