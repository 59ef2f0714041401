#include "base/json.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/map.h"
#include "base/utf8.h"

enum { FEW_MEMBERS = 16, TEXT_BLOCK = 2048, LARGEST_EXPONENT = 1000000000 };

typedef enum { PLAIN, VERBATIM, NON_FINITE } dialect;

typedef struct {
    const char *start, *at, *end;
    pippin_arena *arena;
    pippin_buffer pending; /* The items and members of the containers that are still open. */
    pippin_buffer scratch;
    char *block; /* Short strings are packed here, without the arena's alignment. */
    size_t block_left;
    dialect dialect;
    pippin_error *err;
} reader;

static pippin_status malformed(const reader *r, const char *cause) {
    size_t line = 1, column = 1;
    for (const char *at = r->start; at < r->at; at++) {
        column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
        line += *at == '\n';
    }
    uint32_t code;
    if (r->at < r->end && (!pippin_utf8_decode(r->at, (size_t)(r->end - r->at), &code) || !code))
        cause = "invalid UTF-8, or a NUL; save the text as UTF-8";
    return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "invalid JSON at line %zu, column %zu: %s%s", line, column, cause,
                       r->at == r->end ? ", but the text ends" : "");
}

static void skip_space(reader *r) {
    while (r->at < r->end && (*r->at == ' ' || *r->at == '\n' || *r->at == '\r' || *r->at == '\t')) r->at++;
}

static bool take(reader *r, char byte) {
    if (r->at == r->end || *r->at != byte) return false;
    r->at++;
    return true;
}

static bool take_word(reader *r, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(r->end - r->at) < size || memcmp(r->at, word, size) != 0) return false;
    r->at += size;
    return true;
}

static size_t take_digits(reader *r) {
    const char *start = r->at;
    while (r->at < r->end && *r->at >= '0' && *r->at <= '9') r->at++;
    return (size_t)(r->at - start);
}

static pippin_status keep_text(reader *r, pippin_json_kind kind, const char *text, size_t size, pippin_json *out) {
    char *copy;
    if (size >= TEXT_BLOCK / 16) {
        copy = pippin_arena_alloc(r->arena, size + 1, 1);
        if (!copy) return pippin_fail_nomem(r->err);
    } else {
        if (size >= r->block_left) {
            r->block = pippin_arena_alloc(r->arena, TEXT_BLOCK, 1);
            if (!r->block) return pippin_fail_nomem(r->err);
            r->block_left = TEXT_BLOCK;
        }
        copy = r->block;
        r->block += size + 1;
        r->block_left -= size + 1;
    }
    *out = (pippin_json){.kind = kind, .count = size, .text = memcpy(copy, text, size)};
    return PIPPIN_OK;
}

static bool take_hex4(reader *r, uint32_t *code) {
    *code = 0;
    for (int i = 0; i < 4; i++, r->at++) {
        if (r->at == r->end) return false;
        int letter = *r->at | 0x20;
        if (*r->at >= '0' && *r->at <= '9')
            *code = *code * 16 + (uint32_t)(*r->at - '0');
        else if (letter >= 'a' && letter <= 'f')
            *code = *code * 16 + (uint32_t)(letter - 'a' + 10);
        else
            return false;
    }
    return true;
}

/* Decodes what follows a backslash into the scratch buffer. */
static pippin_status read_escape(reader *r) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; names[i]; i++) {
        if (!take(r, names[i])) continue;
        pippin_buffer_add_byte(&r->scratch, meanings[i]);
        return PIPPIN_OK;
    }
    uint32_t code, low;
    if (!take(r, 'u') || !take_hex4(r, &code)) return malformed(r, "expected an escape such as \\n or \\u00e9");
    if (code >= 0xd800 && code < 0xe000) {
        if (code >= 0xdc00 || !take_word(r, "\\u") || !take_hex4(r, &low) || low < 0xdc00 || low >= 0xe000)
            return malformed(r, "unpaired surrogate escape");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    char bytes[4];
    pippin_buffer_add(&r->scratch, bytes, pippin_utf8_encode(code, bytes));
    return PIPPIN_OK;
}

/* Starts after the opening quote. */
static pippin_status read_string(reader *r, pippin_json *out) {
    const char *run = r->at;
    pippin_buffer_truncate(&r->scratch, 0);
    while (r->at < r->end && *r->at != '"') {
        uint8_t byte = (uint8_t)*r->at;
        if (byte >= 0x80) {
            uint32_t code;
            size_t length = pippin_utf8_decode(r->at, (size_t)(r->end - r->at), &code);
            if (!length) return malformed(r, "invalid UTF-8");
            r->at += length;
        } else if (byte == '\\') {
            pippin_buffer_add(&r->scratch, run, (size_t)(r->at++ - run));
            PIPPIN_TRY(read_escape(r));
            run = r->at;
        } else if (byte < 0x20) {
            return malformed(r, "a control character in a string must be escaped");
        } else {
            r->at++;
        }
    }
    size_t size = (size_t)(r->at - run);
    if (!take(r, '"')) return malformed(r, "expected a closing quote");
    if (!r->scratch.size && !r->scratch.failed) return keep_text(r, PIPPIN_JSON_STRING, run, size, out);
    pippin_buffer_add(&r->scratch, run, size);
    PIPPIN_TRY(pippin_buffer_status(&r->scratch, r->err));
    return keep_text(r, PIPPIN_JSON_STRING, r->scratch.data, r->scratch.size, out);
}

static pippin_status read_number(reader *r, pippin_json *out) {
    const char *start = r->at;
    bool negative = take(r, '-'), zero = take(r, '0');
    if (!zero && !take_digits(r)) return malformed(r, "expected a value");
    const char *point = r->at;
    size_t decimals = 0;
    if (take(r, '.')) {
        decimals = take_digits(r);
        if (!decimals) return malformed(r, "expected a digit");
    }
    long long exponent = 0;
    if (take(r, 'e') || take(r, 'E')) {
        bool down = !take(r, '+') && take(r, '-');
        const char *digit = r->at;
        if (!take_digits(r)) return malformed(r, "expected a digit");
        for (; digit < r->at && exponent < LARGEST_EXPONENT; digit++) exponent = exponent * 10 + (*digit - '0');
        if (down) exponent = -exponent;
    }
    if (r->dialect == VERBATIM) return keep_text(r, PIPPIN_JSON_INTEGER, start, (size_t)(r->at - start), out);
    if (r->at == point) {
        start += negative && zero;
        return keep_text(r, PIPPIN_JSON_INTEGER, start, (size_t)(point - start), out);
    }
    /* Respelled without a decimal point, which strtod would take from the locale. */
    pippin_buffer_truncate(&r->scratch, 0);
    pippin_buffer_add(&r->scratch, start, (size_t)(point - start));
    pippin_buffer_add(&r->scratch, point + 1, decimals);
    pippin_buffer_format(&r->scratch, "e%lld", exponent - (long long)decimals);
    PIPPIN_TRY(pippin_buffer_status(&r->scratch, r->err));
    *out = (pippin_json){.kind = PIPPIN_JSON_FLOAT, .real = strtod(r->scratch.data, NULL)};
    return PIPPIN_OK;
}

static bool has_key(const pippin_json_member *member, const char *key, size_t size) {
    return member->key_size == size && !memcmp(member->key, key, size);
}

static bool merge_repeated_keys(pippin_json_member *members, size_t *count, const char **repeated) {
    pippin_map seen = {0};
    bool hashed = *count > FEW_MEMBERS, ok = true;
    size_t kept = 0;
    for (size_t i = 0; i < *count && ok; i++) {
        pippin_json_member member = members[i];
        pippin_json_member *first = pippin_map_get(&seen, member.key, member.key_size);
        for (size_t j = 0; !hashed && !first && j < kept; j++)
            if (has_key(&members[j], member.key, member.key_size)) first = &members[j];
        if (first) {
            *repeated = member.key;
        } else {
            first = &members[kept++];
            ok = !hashed || pippin_map_put(&seen, member.key, member.key_size, first);
        }
        *first = member;
    }
    pippin_map_free(&seen);
    *count = kept;
    return ok;
}

static pippin_status read_value(reader *r, int depth, pippin_json *out);

static pippin_status read_element(reader *r, int depth, bool keyed) {
    pippin_json_member member = {0};
    if (keyed) {
        skip_space(r);
        if (!take(r, '"')) return malformed(r, "expected a key in double quotes");
        PIPPIN_TRY(read_string(r, &member.value));
        member.key = member.value.text;
        member.key_size = member.value.count;
        skip_space(r);
        if (!take(r, ':')) return malformed(r, "expected ':'");
    }
    PIPPIN_TRY(read_value(r, depth, &member.value));
    if (keyed)
        pippin_buffer_add(&r->pending, &member, sizeof member);
    else
        pippin_buffer_add(&r->pending, &member.value, sizeof member.value);
    return pippin_buffer_status(&r->pending, r->err);
}

/* Starts after the opening bracket. */
static pippin_status read_container(reader *r, int depth, bool keyed, pippin_json *out) {
    _Static_assert(PIPPIN_JSON_MAX_DEPTH == 128, "the message states the limit");
    if (depth > PIPPIN_JSON_MAX_DEPTH) return malformed(r, "nested more than 128 levels deep");
    size_t base = r->pending.size, count = 0;
    char close = keyed ? '}' : ']';
    for (skip_space(r); !take(r, close); skip_space(r), count++) {
        if (count && !take(r, ',')) return malformed(r, keyed ? "expected ',' or '}'" : "expected ',' or ']'");
        PIPPIN_TRY(read_element(r, depth, keyed));
    }
    size_t size = r->pending.size - base;
    void *elements = pippin_arena_alloc(r->arena, size, 1);
    if (!elements) return pippin_fail_nomem(r->err);
    if (size) memcpy(elements, r->pending.data + base, size);
    pippin_buffer_truncate(&r->pending, base);
    const char *repeated = NULL;
    if (keyed && !merge_repeated_keys(elements, &count, &repeated)) return pippin_fail_nomem(r->err);
    if (repeated && r->dialect == VERBATIM)
        return pippin_fail(r->err, PIPPIN_ERR_FORMAT, "an object has the key '%.80s' twice", repeated);
    *out = keyed ? (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = elements}
                 : (pippin_json){.kind = PIPPIN_JSON_ARRAY, .count = count, .items = elements};
    return PIPPIN_OK;
}

static pippin_status read_value(reader *r, int depth, pippin_json *out) {
    static const struct {
        const char *word;
        pippin_json value;
    } words[] = {
        {"null", {.kind = PIPPIN_JSON_NULL}},
        {"true", {.kind = PIPPIN_JSON_BOOL, .boolean = true}},
        {"false", {.kind = PIPPIN_JSON_BOOL, .boolean = false}},
        {"NaN", {.kind = PIPPIN_JSON_FLOAT, .real = NAN}},
        {"Infinity", {.kind = PIPPIN_JSON_FLOAT, .real = INFINITY}},
        {"-Infinity", {.kind = PIPPIN_JSON_FLOAT, .real = -INFINITY}},
    };
    skip_space(r);
    if (take(r, '"')) return read_string(r, out);
    if (take(r, '[')) return read_container(r, depth + 1, false, out);
    if (take(r, '{')) return read_container(r, depth + 1, true, out);
    for (size_t i = 0; r->at < r->end && i < PIPPIN_COUNT(words); i++) {
        if (words[i].value.kind == PIPPIN_JSON_FLOAT && r->dialect != NON_FINITE) break;
        if (*r->at != words[i].word[0] || !take_word(r, words[i].word)) continue;
        *out = words[i].value;
        return PIPPIN_OK;
    }
    return read_number(r, out);
}

static pippin_status parse(pippin_arena *arena, const char *text, size_t size, dialect kind, const pippin_json **out,
                           pippin_error *err) {
    *out = NULL;
    if (!size) text = "";
    reader r = {.at = text, .end = text + size, .arena = arena, .dialect = kind, .err = err};
    take_word(&r, "\xef\xbb\xbf");
    r.start = r.at;
    pippin_json *root = pippin_arena_new(arena, pippin_json, 1);
    pippin_status status = root ? read_value(&r, 0, root) : pippin_fail_nomem(err);
    skip_space(&r);
    if (status == PIPPIN_OK && r.at < r.end) status = malformed(&r, "more text follows the value");
    pippin_buffer_free(&r.pending);
    pippin_buffer_free(&r.scratch);
    if (status == PIPPIN_OK) *out = root;
    return status;
}

pippin_status pippin_json_parse(pippin_arena *arena, const char *text, size_t size, const pippin_json **out,
                                pippin_error *err) {
    return parse(arena, text, size, PLAIN, out, err);
}

pippin_status pippin_json_parse_verbatim(pippin_arena *arena, const char *text, size_t size, const pippin_json **out,
                                         pippin_error *err) {
    return parse(arena, text, size, VERBATIM, out, err);
}

pippin_status pippin_json_read_file(pippin_arena *arena, const char *path, const pippin_json **out, pippin_error *err) {
    *out = NULL;
    pippin_bytes file = {0};
    PIPPIN_TRY(pippin_map_file(path, &file, err));
    pippin_status status = parse(arena, (const char *)file.data, file.size, NON_FINITE, out, err);
    pippin_unmap_file(&file);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "%s", path);
}

const pippin_json *pippin_json_get(const pippin_json *object, const char *key) {
    if (!pippin_json_is(object, PIPPIN_JSON_OBJECT)) return NULL;
    size_t size = strlen(key);
    for (size_t i = 0; i < object->count; i++)
        if (has_key(&object->members[i], key, size)) return &object->members[i].value;
    return NULL;
}

const char *pippin_json_string(const pippin_json *value) {
    return pippin_json_is(value, PIPPIN_JSON_STRING) ? value->text : NULL;
}

bool pippin_json_bool(const pippin_json *value, bool *out) {
    if (!pippin_json_is(value, PIPPIN_JSON_BOOL)) return false;
    *out = value->boolean;
    return true;
}

bool pippin_json_int(const pippin_json *value, int64_t *out) {
    if (!pippin_json_is(value, PIPPIN_JSON_INTEGER)) return false;
    bool negative = value->text[0] == '-';
    int64_t sum = 0;
    for (size_t i = negative; i < value->count; i++) {
        int digit = value->text[i] - '0';
        if (digit < 0 || digit > 9) return false;
        if (__builtin_mul_overflow(sum, 10, &sum) || __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *out = sum;
    return true;
}

bool pippin_json_number(const pippin_json *value, double *out) {
    if (pippin_json_is(value, PIPPIN_JSON_FLOAT))
        *out = value->real;
    else if (pippin_json_is(value, PIPPIN_JSON_INTEGER))
        *out = strtod(value->text, NULL);
    else
        return false;
    return true;
}
