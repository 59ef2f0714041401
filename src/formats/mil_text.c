/* Apple publishes no grammar. This one follows the compiler's output; `x,*` is a list with commas.
 *
 *   file      program(VERSION) attributes? { function* }
 *   function  func NAME<OPSET>((type NAME),*) attributes? block;
 *   block     { statement* } -> (NAME,*)
 *   statement ((type NAME),* =)? OP((NAME = argument),*) attributes? (((type NAME),*)? block)* ;
 *   argument  NAME | value | ((NAME | value),*)
 *   type      DTYPE | tensor<DTYPE, [(SIZE | ?),*]> | state<type> | list<type, SIZE | ?> | dict<...> | tuple<...>
 *   value     type(literal) | type(BLOBFILE(path = value, offset = value)) */
#include "formats/mil_text.h"

#include <stdio.h>

#include "formats/mil_lexer.h"
#include "formats/protobuf_write.h"
#include "formats/schema.h"

typedef struct {
    pippin_mil_lexer lexer;
    pippin_buffer *out;
    int depth;
} parser;

typedef struct {
    uint32_t kind; /* PB_TYPE_ */
    pippin_dtype dtype;
} type_summary;

#define IN(field) PIPPIN_PROTO_IN(p->out, field)
#define EACH_ITEM(closing) for (bool first = true; pippin_mil_next_item(&p->lexer, closing, &first);)

static void expect(parser *p, const char *marks) { pippin_mil_expect(&p->lexer, marks); }
static bool comes(parser *p, char mark) { return pippin_mil_peek(&p->lexer) == mark; }
static bool going(const parser *p) { return p->lexer.status == PIPPIN_OK; }

static void put_name(parser *p, uint32_t field) {
    if (comes(p, '"'))
        IN(field) pippin_mil_quoted(&p->lexer, p->out);
    else
        pippin_proto_put_text(p->out, field, pippin_mil_word(&p->lexer));
}

/* The caller lowers `depth` again, whatever the result. */
static bool descend(parser *p) {
    if (++p->depth > PIPPIN_MAX_MIL_DEPTH)
        pippin_mil_fail(&p->lexer, PIPPIN_ERR_LIMIT, "the text is nested more than %d deep", PIPPIN_MAX_MIL_DEPTH);
    return going(p);
}

static pippin_dtype put_dtype(parser *p, const char *name) {
    pippin_dtype dtype = pippin_dtype_named(name);
    if (!dtype) pippin_mil_fail(&p->lexer, PIPPIN_ERR_UNSUPPORTED, "the element type %.64s is not supported", name);
    pippin_proto_put_int(p->out, PB_TENSOR_DTYPE, pippin_dtype_code(PIPPIN_NUMBERING_MIL, dtype));
    return dtype;
}

static void put_dimension(parser *p) {
    bool unknown = pippin_mil_accept(&p->lexer, '?');
    IN(PB_TENSOR_DIMENSION) IN(unknown ? PB_DIMENSION_UNKNOWN : PB_DIMENSION_CONSTANT) {
        if (!unknown) pippin_proto_put_int(p->out, PB_CONSTANT_SIZE, pippin_mil_integer(&p->lexer, 0, INT64_MAX));
    }
}

static pippin_dtype put_tensor_type(parser *p) {
    expect(p, "<");
    pippin_dtype dtype = put_dtype(p, pippin_mil_word(&p->lexer));
    expect(p, ",[");
    int64_t rank = 0;
    EACH_ITEM(']') {
        put_dimension(p);
        rank++;
    }
    pippin_proto_put_int(p->out, PB_TENSOR_RANK, rank);
    expect(p, ">");
    return dtype;
}

/* One number, packed after the `*used` bits that the last byte holds. */
static void put_number(parser *p, pippin_dtype dtype, unsigned *used) {
    unsigned width = pippin_dtype_bits(dtype);
    uint64_t bits;
    if (pippin_dtype_is_float(dtype)) {
        double value = pippin_mil_float(&p->lexer);
        memcpy(&bits, &value, sizeof bits);
        if (dtype == PIPPIN_FP16) bits = pippin_float_to_fp16((float)value);
        if (dtype == PIPPIN_BF16 || dtype == PIPPIN_FP32) bits = pippin_float_bits((float)value) >> (32 - width);
    } else {
        bool is_signed = dtype < PIPPIN_UINT1;
        int64_t highest = (int64_t)(UINT64_MAX >> pippin_max(64 - width + is_signed, 1));
        bits = (uint64_t)pippin_mil_integer(&p->lexer, is_signed ? -highest - 1 : 0, highest);
    }
    if (width >= 8) pippin_buffer_add(p->out, &bits, width / 8);
    for (unsigned bit = 0; width < 8 && bit < width; bit++, *used = (*used + 1) % 8) {
        if (!*used) pippin_buffer_add_byte(p->out, 0);
        if (!p->out->failed) ((uint8_t *)p->out->data)[p->out->size - 1] |= (uint8_t)((bits >> bit & 1) << *used);
    }
}

// NOLINTBEGIN(misc-no-recursion): `descend` bounds the depth.
static type_summary put_type(parser *p) {
    const char *word = pippin_mil_word(&p->lexer);
    type_summary type = {PB_TYPE_TENSOR};
    if (!strcmp(word, "tensor")) {
        IN(type.kind) type.dtype = put_tensor_type(p);
    } else if (!strcmp(word, "dict") || !strcmp(word, "tuple")) {
        type.kind = *word == 'd' ? PB_TYPE_DICTIONARY : PB_TYPE_TUPLE;
        IN(type.kind) pippin_mil_skip_group(&p->lexer);
    } else if (!strcmp(word, "state") || !strcmp(word, "list")) {
        type.kind = *word == 's' ? PB_TYPE_STATE : PB_TYPE_LIST;
        expect(p, "<");
        if (descend(p)) IN(type.kind) IN(PB_ITEMS) type.dtype = put_type(p).dtype;
        p->depth--;
        if (type.kind == PB_TYPE_LIST && pippin_mil_accept(&p->lexer, ',') && !pippin_mil_accept(&p->lexer, '?'))
            pippin_mil_integer(&p->lexer, 0, INT64_MAX);
        expect(p, ">");
    } else {
        IN(type.kind) type.dtype = put_dtype(p, word);
    }
    return type;
}

static void put_elements(parser *p, pippin_dtype dtype, unsigned *used) {
    if (pippin_mil_accept(&p->lexer, '[')) {
        if (descend(p)) EACH_ITEM(']') put_elements(p, dtype, used);
        p->depth--;
    } else if (dtype == PIPPIN_STRING) {
        IN(PB_ITEMS) pippin_mil_quoted(&p->lexer, p->out);
    } else if (dtype == PIPPIN_BOOL) {
        bool truth = comes(p, 't');
        pippin_mil_keyword(&p->lexer, truth ? "true" : "false");
        pippin_proto_put_varint(p->out, truth);
    } else {
        put_number(p, dtype, used);
    }
}

static void put_tensor(parser *p, pippin_dtype dtype) {
    unsigned used = 0;
    IN(PB_VALUE_IMMEDIATE) IN(PB_IMMEDIATE_TENSOR) {
        if (dtype == PIPPIN_STRING)
            IN(PB_ELEMENTS_STRINGS) put_elements(p, dtype, &used);
        else
            IN(dtype == PIPPIN_BOOL ? PB_ELEMENTS_BOOLS : PB_ELEMENTS_BYTES) IN(PB_ITEMS) put_elements(p, dtype, &used);
    }
}

/* Reads "name = type(". */
static void open_blob_field(parser *p, const char *name) {
    pippin_mil_keyword(&p->lexer, name);
    expect(p, "=");
    pippin_mil_word(&p->lexer);
    if (comes(p, '<')) pippin_mil_skip_group(&p->lexer);
    expect(p, "(");
}

static void put_blob(parser *p) {
    pippin_mil_keyword(&p->lexer, "BLOBFILE");
    expect(p, "(");
    open_blob_field(p, "path");
    IN(PB_BLOB_FILE) pippin_mil_quoted(&p->lexer, p->out);
    expect(p, "),");
    open_blob_field(p, "offset");
    pippin_proto_put_int(p->out, PB_BLOB_OFFSET, pippin_mil_integer(&p->lexer, 0, INT64_MAX));
    expect(p, "))");
}

static void put_value(parser *p) {
    type_summary type = {0};
    IN(PB_VALUE_TYPE) type = put_type(p);
    if (!type.dtype) { /* Only attributes that nothing reads are dictionaries or tuples. */
        pippin_mil_skip_group(&p->lexer);
        return;
    }
    expect(p, "(");
    if (comes(p, 'B')) {
        IN(PB_VALUE_BLOB) put_blob(p);
    } else if (type.kind == PB_TYPE_LIST) {
        expect(p, "[");
        IN(PB_VALUE_IMMEDIATE) IN(PB_IMMEDIATE_LIST) EACH_ITEM(']') IN(PB_ITEMS) put_tensor(p, type.dtype);
    } else {
        put_tensor(p, type.dtype);
    }
    expect(p, ")");
}

static void put_binding(parser *p) {
    char next = pippin_mil_peek_past_word(&p->lexer);
    IN(PB_ITEMS) {
        if (next == '<' || next == '(')
            IN(PB_BINDING_VALUE) put_value(p);
        else
            put_name(p, PB_BINDING_NAME);
    }
}

static void put_argument(parser *p) {
    if (pippin_mil_accept(&p->lexer, '('))
        EACH_ITEM(')') put_binding(p);
    else
        put_binding(p);
}

static void put_map(parser *p, uint32_t field, char closing, void (*put)(parser *p)) {
    EACH_ITEM(closing) IN(field) {
        put_name(p, PB_ENTRY_KEY);
        expect(p, "=");
        IN(PB_ENTRY_VALUE) put(p);
    }
}

static void put_declarations(parser *p, uint32_t field, char closing) {
    EACH_ITEM(closing) IN(field) {
        IN(PB_NAMED_TYPE) put_type(p);
        put_name(p, PB_NAMED_NAME);
    }
}

static void put_block(parser *p);

static void put_statement(parser *p) {
    if (pippin_mil_peek_past_word(&p->lexer) != '(') put_declarations(p, PB_OPERATION_OUTPUT, '=');
    put_name(p, PB_OPERATION_TYPE);
    expect(p, "(");
    put_map(p, PB_OPERATION_INPUT, ')', put_argument);
    if (pippin_mil_accept(&p->lexer, '[')) put_map(p, PB_OPERATION_ATTRIBUTE, ']', put_value);
    while (comes(p, '(') || comes(p, '{')) IN(PB_OPERATION_BLOCK) {
            if (pippin_mil_accept(&p->lexer, '(')) put_declarations(p, PB_BLOCK_INPUT, ')');
            put_block(p);
        }
    expect(p, ";");
}

static void put_block(parser *p) {
    expect(p, "{");
    descend(p);
    while (going(p) && !pippin_mil_accept(&p->lexer, '}')) IN(PB_BLOCK_OPERATION) put_statement(p);
    p->depth--;
    expect(p, "->(");
    EACH_ITEM(')') put_name(p, PB_BLOCK_OUTPUT);
}
// NOLINTEND(misc-no-recursion)

/* The text names an opset by its version of iOS. */
static const char *read_opset(parser *p) {
    const char *word = pippin_mil_word(&p->lexer);
    for (size_t i = 0; i < PIPPIN_OPSET_COUNT; i++) {
        char name[16];
        snprintf(name, sizeof name, "ios%d", pippin_opsets[i].ios);
        if (!strcmp(word, name) || !strcmp(word, pippin_opsets[i].name)) return pippin_opsets[i].name;
    }
    pippin_mil_fail(&p->lexer, PIPPIN_ERR_UNSUPPORTED, "the opset %.64s is not supported, only ios%d to ios%d", word,
                    pippin_opsets[0].ios, pippin_opsets[PIPPIN_OPSET_COUNT - 1].ios);
    return NULL;
}

/* A function's attributes repeat what the description says. */
static void put_function(parser *p) {
    expect(p, "<");
    const char *opset = read_opset(p);
    pippin_proto_put_text(p->out, PB_FUNCTION_OPSET, opset);
    expect(p, ">(");
    put_declarations(p, PB_FUNCTION_INPUT, ')');
    if (comes(p, '[')) pippin_mil_skip_group(&p->lexer);
    IN(PB_FUNCTION_BLOCK) {
        pippin_proto_put_text(p->out, PB_ENTRY_KEY, opset);
        IN(PB_ENTRY_VALUE) put_block(p);
    }
    expect(p, ";");
}

static void put_program(parser *p) {
    pippin_mil_keyword(&p->lexer, "program");
    pippin_mil_skip_group(&p->lexer);
    if (comes(p, '[')) pippin_mil_skip_group(&p->lexer);
    expect(p, "{");
    while (going(p) && !pippin_mil_accept(&p->lexer, '}')) {
        pippin_mil_keyword(&p->lexer, "func");
        IN(PB_PROGRAM_FUNCTION) {
            put_name(p, PB_ENTRY_KEY);
            IN(PB_ENTRY_VALUE) put_function(p);
        }
    }
    if (pippin_mil_peek(&p->lexer)) pippin_mil_fail(&p->lexer, PIPPIN_ERR_FORMAT, "text follows the program's end");
}

pippin_status pippin_mil_text_to_proto(pippin_bytes text, pippin_buffer *out, pippin_error *err) {
    if (!text.size) return pippin_fail(err, PIPPIN_ERR_FORMAT, "it is empty");
    if (text.size > PIPPIN_MAX_MIL_TEXT)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "it has %zu bytes; the limit is %d", text.size, PIPPIN_MAX_MIL_TEXT);
    const char *start = (const char *)text.data;
    parser p = {.lexer = {start, start, start + text.size, .err = err}, .out = out};
    put_program(&p);
    return going(&p) ? pippin_buffer_status(out, err) : p.lexer.status;
}
