#include "report.h"
#include "screen.h"

#include <stdio.h>
#include <string.h>

pippin_status pippin_report_show(pippin_cli *cli, char *json, pippin_report_printer *print) {
    const pippin_json *report;
    pippin_status status = PIPPIN_OK;
    if (!cli->json) pippin_screen_guard_report();
    if (cli->json)
        puts(json);
    else if ((status = pippin_json_parse(&cli->arena, json, strlen(json), &report, cli->err)) == PIPPIN_OK)
        print(report);
    pippin_free(json);
    return status;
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
