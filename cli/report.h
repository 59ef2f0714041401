/* The library reports in JSON. These show a report as it is under --json, and otherwise help to word it. */
#ifndef PIPPIN_CLI_REPORT_H
#define PIPPIN_CLI_REPORT_H

#include "cli.h"

typedef void pippin_report_printer(const pippin_json *report);

/* Frees `json`, which the library handed over. */
pippin_status pippin_report_show(pippin_cli *cli, char *json, pippin_report_printer *print);

/* A member of `object`; when it is absent or of another type: 0, "", or an empty list. */
double pippin_report_number(const pippin_json *object, const char *key);
const char *pippin_report_text(const pippin_json *object, const char *key);
pippin_json pippin_report_part(const pippin_json *object, const char *key, pippin_json_kind kind);
/* Parses what the library returned, and frees it. */
pippin_status pippin_report_take(pippin_arena *arena, char *json, const pippin_json **out, pippin_error *err);
void pippin_report_put_members(pippin_json_writer *json, const pippin_json *object);

#endif
