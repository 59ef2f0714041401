#include "report.h"
#include "screen.h"

#include <stdio.h>
#include <string.h>

pippin_status pippin_report_take(pippin_arena *arena, char *json, const pippin_json **out, pippin_error *err) {
    pippin_status status = pippin_json_parse(arena, json, strlen(json), out, err);
    pippin_free(json);
    return status;
}

pippin_status pippin_report_show(pippin_cli *cli, char *json, pippin_report_printer *print) {
    const pippin_json *report;
    if (cli->json) puts(json);
    PIPPIN_TRY(pippin_report_take(&cli->arena, json, &report, cli->err));
    if (cli->json) return PIPPIN_OK;
    pippin_screen_guard_report();
    print(report);
    return PIPPIN_OK;
}

void pippin_report_put_members(pippin_json_writer *json, const pippin_json *object) {
    for (size_t i = 0; i < object->count; i++) {
        pippin_json_put_key(json, object->members[i].key, object->members[i].key_size);
        pippin_json_put_value(json, NULL, &object->members[i].value);
    }
}

double pippin_report_number(const pippin_json *object, const char *key) {
    double number = 0;
    pippin_json_number(pippin_json_get(object, key), &number);
    return number;
}

const char *pippin_report_text(const pippin_json *object, const char *key) {
    const char *text = pippin_json_string(pippin_json_get(object, key));
    return text ? text : "";
}

pippin_json pippin_report_part(const pippin_json *object, const char *key, pippin_json_kind kind) {
    const pippin_json *part = pippin_json_get(object, key);
    return pippin_json_is(part, kind) ? *part : (pippin_json){kind};
}
