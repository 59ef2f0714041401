/* One conversion, and what a kind of source has to supply. convert.c lists the kinds. */
#ifndef PIPPIN_TASKS_CONVERT_CONVERSION_H
#define PIPPIN_TASKS_CONVERT_CONVERSION_H

#include "export/targets/target.h"
#include "tasks/convert/companions.h"
#include "tasks/convert/release.h"

typedef struct {
    const char *source; /* The folder. */
    const char *name;   /* The last part of the output's path: its name in the release. */
    pippin_convert_options options;
    const pippin_export_target *target;
    bool in_parts; /* The output is the release, and holds one model in several packages. */
    pippin_export_options export;
    pippin_release release;
    pippin_json_writer report; /* Inside the top object, between "source" and "files". */
    pippin_arena arena;
    const char *source_name;
    pippin_error *err;
} pippin_conversion;

typedef struct {
    const char *name; /* The report's "kind". */
    bool (*accepts)(const char *source);
    bool bundle;    /* The output is a folder of packages, not a package. */
    unsigned reads; /* As in pippin_release. */
    /* Stages what is not copied from the source, checks the release, and adds its own members to the report. */
    pippin_status (*convert)(pippin_conversion *conversion);
} pippin_source_kind;

extern const pippin_source_kind pippin_language_model_source;
extern const pippin_source_kind pippin_decision_source;
extern const pippin_source_kind pippin_drafter_source;
extern const pippin_source_kind pippin_encoder_source;

/* Its context is the conversion. Puts the source in the graph's metadata, exports it, and adds "package",
 * "specification", "functions" and "weights" to the report's current object. */
pippin_package_sink pippin_conversion_write_package;

#endif
