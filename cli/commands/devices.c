#include <stdio.h>

#include "commands/commands.h"
#include "options.h"
#include "report.h"

static void print_device(const pippin_json *device) {
    char size[16];
    printf("%-10s", pippin_report_text(device, "device"));
    if (pippin_json_get(device, "cores"))
        printf("%.0f cores", pippin_report_number(device, "cores"));
    else
        printf("%s, %s", pippin_report_text(device, "name"), pippin_report_text(device, "kind"));
    printf(", %s", pippin_cli_size_text((uint64_t)pippin_report_number(device, "memory_bytes"), size));
    bool matrices = false;
    pippin_json_bool(pippin_json_get(device, "cooperative_matrices"), &matrices);
    const char *lacks = pippin_report_text(device, "lacks");
    printf("%s%s%s\n", matrices ? ", cooperative matrices" : "", *lacks ? "; unusable, since it lacks " : "", lacks);
}

static void print_devices(const pippin_json *report) {
    pippin_json devices = pippin_report_part(report, "devices", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < devices.count; i++) print_device(&devices.items[i]);
    pippin_json missing = pippin_report_part(report, "missing", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < missing.count; i++)
        printf("%-10snone: %s\n", missing.members[i].key, pippin_report_text(&missing, missing.members[i].key));
}

pippin_status pippin_command_devices(pippin_cli *cli) {
    pippin_cli_parse(cli, (const pippin_cli_option[]){{0}}, 0, 0);
    char *json;
    PIPPIN_TRY(pippin_devices(&json, cli->err));
    return pippin_report_show(cli, json, print_devices);
}
