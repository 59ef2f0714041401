#include "tasks/decide/label.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/names.h"

enum { MAX_DIGITS = 9 };

bool pippin_label_number(const char *label, long *out) {
    const char *digits = label + (*label == '-');
    size_t count = strspn(digits, "0123456789");
    const char *end = digits + count;
    if (*end == '.') end += 1 + strspn(end + 1, "0");
    *out = strtol(label, NULL, 10);
    return count && count <= MAX_DIGITS && !*end && (count == 1 || *digits != '0');
}

int pippin_label_truth(const char *label) {
    static const char *const truths[] = {"false", "true", "no", "yes", "n", "y"};
    for (size_t i = 0; i < PIPPIN_COUNT(truths); i++)
        if (!strcasecmp(label, truths[i])) return (int)(i % 2);
    long number;
    return pippin_label_number(label, &number) && (number == 0 || number == 1) ? (int)number : PIPPIN_NO_OPTION;
}

static const char *name_of(const pippin_json *criteria, size_t i) {
    const char *name =
        criteria->kind == PIPPIN_JSON_OBJECT ? criteria->members[i].key : pippin_json_string(&criteria->items[i]);
    return name ? name : "";
}

int pippin_label_option(const pippin_json *question, const char *label, bool is_cell) {
    size_t listed;
    pippin_question_type type = pippin_question_outline(question, &listed);
    if (type == PIPPIN_NOUL) return pippin_label_truth(label);
    const pippin_json *criteria = pippin_json_get(question, "criteria");
    size_t named = type == PIPPIN_CHOICE || is_cell ? listed : 0;
    long number, other;
    bool is_number = pippin_label_number(label, &number), by_place = type == PIPPIN_SCORE;
    for (size_t i = 0; i < named; i++)
        if (!strcmp(label, name_of(criteria, i))) return (int)i;
    for (size_t i = 0; i < named; i++) {
        bool numbered = pippin_label_number(name_of(criteria, i), &other);
        if (pippin_same_name(label, name_of(criteria, i)) || (is_number && numbered && number == other)) return (int)i;
        by_place &= !numbered;
    }
    return by_place && is_number && number >= 0 && (size_t)number < listed ? (int)number : PIPPIN_NO_OPTION;
}

size_t pippin_option_number(const pippin_question *question, size_t option) {
    return question->type == PIPPIN_NOUL ? !strcmp(question->options[option].key, "true") : option;
}

const char *pippin_option_label(pippin_arena *arena, const pippin_json *question, size_t number) {
    size_t listed;
    if (pippin_question_outline(question, &listed) == PIPPIN_NOUL) return number ? "true" : "false";
    const char *name = name_of(pippin_json_get(question, "criteria"), number);
    return *name ? name : pippin_arena_format(arena, "%zu", number);
}

static bool is_between(char c, char first, char last) { return c >= first && c <= last; }

void pippin_option_words(pippin_buffer *out, const pippin_question *question, const pippin_option *option) {
    for (size_t i = 0; question->type == PIPPIN_CHOICE && i < option->key_size; i++) {
        const char *at = option->key + i;
        if (i && is_between(at[-1], 'a', 'z') && is_between(*at, 'A', 'Z')) pippin_buffer_add_byte(out, ' ');
        pippin_buffer_add(out, *at == '_' ? " " : at, 1);
    }
    const pippin_json *description = option->description;
    if (!pippin_json_is_set(description) || !description->count) return;
    if (out->size) pippin_buffer_add_text(out, ": ");
    pippin_payload_write(out, description, PIPPIN_PAYLOAD_CANONICAL);
}
