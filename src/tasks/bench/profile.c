#include "tasks/bench/profile.h"

#include <math.h>
#include <stdlib.h>

#include "tasks/bench/cost.h"

typedef struct {
    const char *op;
    size_t calls;
    double seconds;
    pippin_cost cost;
} op_record;

static op_record *records(const pippin_profile *profile) { return (op_record *)profile->ops.data; }
static size_t record_count(const pippin_profile *profile) { return profile->ops.size / sizeof(op_record); }

static pippin_status observe(void *context, const pippin_op_call *call, double seconds) {
    pippin_profile *profile = context;
    size_t at = 0;
    while (at < record_count(profile) && records(profile)[at].op != call->def->name) at++;
    if (at == record_count(profile))
        pippin_buffer_add(&profile->ops, &(op_record){.op = call->def->name}, sizeof(op_record));
    if (at == record_count(profile)) return PIPPIN_OK; /* The buffer remembers that it could not grow. */
    op_record *record = &records(profile)[at];
    record->calls++;
    record->seconds += seconds;
    pippin_cost_add_call(&record->cost, profile->frame, call);
    return PIPPIN_OK;
}

void pippin_profile_start(pippin_profile *profile, pippin_frame *frame) {
    profile->frame = frame;
    pippin_frame_observe(frame, observe, profile);
}

static int slowest_first(const void *a, const void *b) {
    double x = ((const op_record *)a)->seconds, y = ((const op_record *)b)->seconds;
    return (x < y) - (x > y);
}

pippin_status pippin_profile_stop(pippin_profile *profile, double seconds, pippin_error *err) {
    pippin_frame_observe(profile->frame, NULL, NULL);
    profile->seconds = seconds;
    if (record_count(profile)) qsort(records(profile), record_count(profile), sizeof(op_record), slowest_first);
    return pippin_buffer_status(&profile->ops, err);
}

static double operations(const pippin_cost *cost) {
    return cost->int8_operations + cost->int16_operations + cost->fp32_operations;
}

/* The time that work would take at the limits. A register holds half as many 16-bit products as 8-bit ones. */
typedef struct {
    double reading, integers, floats;
} least_seconds;

static least_seconds at_limits(const pippin_cost *cost, const pippin_limits *limits) {
    return (least_seconds){.reading = cost->bytes / limits->bytes,
                           .integers = (cost->int8_operations + 2 * cost->int16_operations) / limits->int8_operations,
                           .floats = cost->fp32_operations / limits->fp32_operations};
}

/* Returns the least time that the op could have taken. */
static double put_share(pippin_json_writer *json, const op_record *record, const pippin_limits *limits) {
    least_seconds least = at_limits(&record->cost, limits);
    double seconds = fmax(least.reading, least.integers + least.floats);
    if (seconds <= 0 || record->seconds <= 0) return 0;
    const char *arithmetic = least.integers > least.floats ? "integer" : "fp32";
    pippin_json_put_string(json, "limit", least.reading > least.integers + least.floats ? "read" : arithmetic);
    pippin_json_put_float(json, "share_of_limit", seconds / record->seconds);
    return seconds;
}

void pippin_profile_put(pippin_json_writer *json, const char *key, const pippin_profile *profile,
                        const pippin_limits *limits) {
    double least = 0;
    pippin_json_begin_object(json, key);
    pippin_json_put_float(json, "seconds", profile->seconds);
    pippin_json_begin_array(json, "ops");
    for (size_t i = 0; i < record_count(profile); i++) {
        const op_record *record = &records(profile)[i];
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "op", record->op);
        pippin_json_put_int(json, "calls", (int64_t)record->calls);
        pippin_json_put_float(json, "seconds", record->seconds);
        pippin_json_put_int(json, "operations", llround(operations(&record->cost)));
        pippin_json_put_int(json, "bytes", llround(record->cost.bytes));
        if (limits) least += put_share(json, record, limits);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    if (limits && profile->seconds > 0) pippin_json_put_float(json, "share_of_limit", least / profile->seconds);
    pippin_json_end_object(json);
}

void pippin_profile_free(pippin_profile *profile) { pippin_buffer_free(&profile->ops); }
