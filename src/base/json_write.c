#include "base/json.h"

#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/utf8.h"

/* digits * 10^exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} decimal;

static decimal round_to_digits(double value, int count) {
    char text[48];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *exponent = strrchr(text, 'e');
    decimal rounded = {0, (int)strtol(exponent + 1, NULL, 10) - (count - 1)};
    for (const char *at = text; at < exponent; at++) /* Skips the point, whatever the locale makes it. */
        if (*at >= '0' && *at <= '9') rounded.digits = rounded.digits * 10 + (uint64_t)(*at - '0');
    return rounded;
}

static double read_back(decimal number) {
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", number.digits, number.exponent);
    return strtod(text, NULL);
}

static decimal shortest_decimal(double value) {
    /* A normal double keeps any 15 digits, so a shorter spelling shows as trailing zeros. */
    for (int count = value < DBL_MIN ? 1 : DBL_DIG; count < DBL_DECIMAL_DIG; count++) {
        decimal nearest = round_to_digits(value, count), above = {nearest.digits + 1, nearest.exponent};
        double back = read_back(nearest);
        if (back == value) return nearest;
        /* At a power of two the gap above is twice the gap below, so the farther neighbour may still fit. */
        if (back < value && read_back(above) == value) return above;
    }
    return round_to_digits(value, DBL_DECIMAL_DIG);
}

void pippin_format_float(pippin_buffer *out, double value) {
    if (signbit(value) && !isnan(value)) pippin_buffer_add_byte(out, '-');
    if (!isfinite(value) || value == 0) {
        pippin_buffer_add_text(out, isnan(value) ? "nan" : value == 0 ? "0.0" : "inf");
        return;
    }
    decimal number = shortest_decimal(fabs(value));
    for (; number.digits % 10 == 0; number.digits /= 10) number.exponent++;
    static const char zeros[] = "0000000000000000";
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number.digits), point = count + number.exponent;
    if (point < -3 || point > 16)
        pippin_buffer_format(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, point - 1);
    else if (point <= 0)
        pippin_buffer_format(out, "0.%.*s%s", -point, zeros, digits);
    else if (point >= count)
        pippin_buffer_format(out, "%s%.*s.0", digits, point - count, zeros);
    else
        pippin_buffer_format(out, "%.*s.%s", point, digits, digits + point);
}

static void write_string(pippin_buffer *out, const char *text, size_t size) {
    static const char escaped[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt";
    pippin_buffer_add_byte(out, '"');
    size_t run = 0;
    for (size_t at = 0; at < size;) {
        uint32_t code = (uint8_t)text[at];
        size_t length = code < 0x80 ? 1 : pippin_utf8_decode(text + at, size - at, &code);
        if (length && code >= 0x20 && code != '"' && code != '\\') {
            at += length;
            continue;
        }
        pippin_buffer_add(out, text + run, at - run);
        const char *named = memchr(escaped, text[at], sizeof escaped - 1);
        if (!length)
            pippin_buffer_add_text(out, "\xef\xbf\xbd");
        else if (named)
            pippin_buffer_add(out, (char[]){'\\', names[named - escaped]}, 2);
        else
            pippin_buffer_format(out, "\\u%04x", (unsigned)code);
        run = ++at;
    }
    if (run < size) pippin_buffer_add(out, text + run, size - run);
    pippin_buffer_add_byte(out, '"');
}

static void break_line(pippin_json_writer *writer) {
    if (writer->indent > 0) pippin_buffer_format(writer->out, "\n%*s", writer->indent * writer->depth, "");
}

static void separate(pippin_json_writer *writer) {
    if (!writer->depth) return;
    if (writer->has_items) pippin_buffer_add_text(writer->out, writer->spaced && writer->indent <= 0 ? ", " : ",");
    break_line(writer);
}

void pippin_json_put_key(pippin_json_writer *writer, const char *key, size_t size) {
    separate(writer);
    write_string(writer->out, key, size);
    pippin_buffer_add_text(writer->out, writer->spaced || writer->indent > 0 ? ": " : ":");
    writer->after_key = true;
}

static void begin_value(pippin_json_writer *writer, const char *key) {
    if (key) pippin_json_put_key(writer, key, strlen(key));
    if (!writer->after_key) separate(writer);
    writer->after_key = false;
    writer->has_items = true;
}

static void put_literal(pippin_json_writer *writer, const char *key, const char *literal) {
    begin_value(writer, key);
    pippin_buffer_add_text(writer->out, literal);
}

static void begin_container(pippin_json_writer *writer, const char *key, const char *bracket) {
    put_literal(writer, key, bracket);
    writer->depth++;
    writer->has_items = false;
}

static void end_container(pippin_json_writer *writer, char bracket) {
    assert(writer->depth > 0 && !writer->after_key);
    writer->depth--;
    if (writer->has_items) break_line(writer);
    pippin_buffer_add_byte(writer->out, bracket);
    writer->has_items = true;
}

void pippin_json_begin_object(pippin_json_writer *writer, const char *key) { begin_container(writer, key, "{"); }
void pippin_json_end_object(pippin_json_writer *writer) { end_container(writer, '}'); }
void pippin_json_begin_array(pippin_json_writer *writer, const char *key) { begin_container(writer, key, "["); }
void pippin_json_end_array(pippin_json_writer *writer) { end_container(writer, ']'); }
void pippin_json_put_null(pippin_json_writer *writer, const char *key) { put_literal(writer, key, "null"); }

void pippin_json_put_bool(pippin_json_writer *writer, const char *key, bool value) {
    put_literal(writer, key, value ? "true" : "false");
}

void pippin_json_put_int(pippin_json_writer *writer, const char *key, int64_t value) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    put_literal(writer, key, text);
}

void pippin_json_put_float(pippin_json_writer *writer, const char *key, double value) {
    if (isfinite(value)) {
        begin_value(writer, key);
        pippin_format_float(writer->out, value);
    } else {
        writer->non_finite = true;
        pippin_json_put_null(writer, key);
    }
}

void pippin_json_put_string(pippin_json_writer *writer, const char *key, const char *text) {
    if (text)
        pippin_json_put_text(writer, key, text, strlen(text));
    else
        pippin_json_put_null(writer, key);
}

void pippin_json_put_text(pippin_json_writer *writer, const char *key, const char *text, size_t size) {
    begin_value(writer, key);
    write_string(writer->out, text, size);
}

static int compare_keys(const void *left, const void *right) {
    const pippin_json_member *a = left, *b = right;
    int order = memcmp(a->key, b->key, pippin_min(a->key_size, b->key_size));
    return order ? order : (a->key_size > b->key_size) - (a->key_size < b->key_size);
}

static void put_members(pippin_json_writer *writer, const pippin_json_member *members, size_t count) {
    pippin_json_member *sorted = NULL;
    if (writer->sort_keys && count > 1) {
        sorted = calloc(count, sizeof *sorted);
        if (!sorted) {
            writer->out->failed = true;
            return;
        }
        members = memcpy(sorted, members, count * sizeof *sorted);
        qsort(sorted, count, sizeof *sorted, compare_keys);
    }
    for (size_t i = 0; i < count; i++) {
        pippin_json_put_key(writer, members[i].key, members[i].key_size);
        pippin_json_put_value(writer, NULL, &members[i].value);
    }
    free(sorted);
}

void pippin_json_put_value(pippin_json_writer *writer, const char *key, const pippin_json *value) {
    pippin_json_kind kind = value ? value->kind : PIPPIN_JSON_NULL;
    switch (kind) {
    case PIPPIN_JSON_NULL: pippin_json_put_null(writer, key); break;
    case PIPPIN_JSON_BOOL: pippin_json_put_bool(writer, key, value->boolean); break;
    case PIPPIN_JSON_INTEGER: put_literal(writer, key, value->text); break;
    case PIPPIN_JSON_FLOAT: pippin_json_put_float(writer, key, value->real); break;
    case PIPPIN_JSON_STRING: pippin_json_put_text(writer, key, value->text, value->count); break;
    case PIPPIN_JSON_ARRAY:
        pippin_json_begin_array(writer, key);
        for (size_t i = 0; i < value->count; i++) pippin_json_put_value(writer, NULL, &value->items[i]);
        pippin_json_end_array(writer);
        break;
    case PIPPIN_JSON_OBJECT:
        pippin_json_begin_object(writer, key);
        put_members(writer, value->members, value->count);
        pippin_json_end_object(writer);
        break;
    }
}
