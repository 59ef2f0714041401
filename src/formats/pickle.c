#include "formats/pickle.h"

/* As pickletools names them. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95
};

#define ORDERED_DICT "collections.OrderedDict"

/* The first failure is kept, and makes what follows it harmless. */
typedef struct {
    pippin_arena *arena;
    pippin_bytes *input;
    bool (*allows)(const char *global);
    pippin_pickle stack; /* A mark is NULL. */
    pippin_pickle memo;
    pippin_pickle spare; /* Stands in for an object that could not be had. */
    pippin_status status;
    pippin_error *err;
} machine;

static bool require(machine *m, bool condition) {
    if (!condition && m->status == PIPPIN_OK)
        m->status = pippin_fail(m->err, PIPPIN_ERR_FORMAT, "the pickle is damaged or cut off");
    return m->status == PIPPIN_OK;
}

static bool allocated(machine *m, const void *memory) {
    if (!memory && m->status == PIPPIN_OK) m->status = pippin_fail_nomem(m->err);
    return memory && m->status == PIPPIN_OK;
}

static uint64_t take_number(machine *m, size_t size) {
    uint64_t number = 0;
    require(m, size <= sizeof number && pippin_take(m->input, &number, size));
    return number;
}

static int64_t take_signed(machine *m, size_t size) {
    uint64_t number = take_number(m, size), sign = size && size <= sizeof number ? (uint64_t)1 << (8 * size - 1) : 0;
    return (int64_t)((number ^ sign) - sign);
}

static const char *take_text(machine *m, uint64_t size) {
    pippin_bytes bytes = {0};
    if (!require(m, pippin_take_bytes(m->input, size, &bytes) && !memchr(bytes.data, 0, bytes.size))) return "";
    const char *text = pippin_arena_copy(m->arena, bytes.data, bytes.size);
    return allocated(m, text) ? text : "";
}

static const char *take_line(machine *m) {
    const uint8_t *end = memchr(m->input->data, '\n', m->input->size);
    const char *line = take_text(m, end ? (uint64_t)(end - m->input->data) : UINT64_MAX);
    take_number(m, 1);
    return line;
}

static void append(machine *m, pippin_pickle *to, pippin_pickle *item) {
    if (to->count == to->capacity) {
        size_t capacity = pippin_max(2 * to->capacity, 2);
        pippin_pickle **items = pippin_arena_new(m->arena, pippin_pickle *, capacity);
        if (!allocated(m, items)) return;
        for (size_t i = 0; i < to->count; i++) items[i] = to->items[i];
        to->items = items;
        to->capacity = capacity;
    }
    to->items[to->count++] = item;
}

static void push(machine *m, pippin_pickle object) {
    pippin_pickle *copy = pippin_arena_copy(m->arena, &object, sizeof object);
    if (allocated(m, copy)) append(m, &m->stack, copy);
}

static void push_integer(machine *m, int64_t value) { push(m, (pippin_pickle){PIPPIN_PICKLE_INTEGER, value}); }

static pippin_pickle *below(machine *m, size_t depth) {
    pippin_pickle *object = depth < m->stack.count ? m->stack.items[m->stack.count - 1 - depth] : NULL;
    return require(m, object) && object ? object : &m->spare;
}

static pippin_pickle *of_kind(machine *m, pippin_pickle *object, pippin_pickle_kind kind) {
    return require(m, object->kind == kind) ? object : &m->spare;
}

static pippin_pickle *pop(machine *m) {
    pippin_pickle *object = below(m, 0);
    m->stack.count -= m->status == PIPPIN_OK;
    return object;
}

/* Removes the last mark, and counts the objects above it. */
static size_t unmark(machine *m) {
    size_t first = m->stack.count;
    while (first && m->stack.items[first - 1]) first--;
    if (!require(m, first)) return 0;
    for (size_t i = first; i < m->stack.count; i++) m->stack.items[i - 1] = m->stack.items[i];
    return m->stack.count-- - first;
}

static void move_items(machine *m, pippin_pickle *to, size_t count) {
    for (size_t i = count; i--;) append(m, to, below(m, i));
    if (m->status == PIPPIN_OK) m->stack.count -= count;
}

static void make_tuple(machine *m, size_t count) {
    pippin_pickle tuple = {PIPPIN_PICKLE_TUPLE};
    move_items(m, &tuple, count);
    push(m, tuple);
}

static void add_items(machine *m, pippin_pickle_kind kind, size_t count) {
    require(m, kind == PIPPIN_PICKLE_LIST || count % 2 == 0);
    move_items(m, of_kind(m, below(m, count), kind), count);
}

/* A pickler numbers its objects in order, so the memo has no gaps. */
static void remember(machine *m, uint64_t index) {
    if (require(m, index == m->memo.count)) append(m, &m->memo, below(m, 0));
}

static void recall(machine *m, uint64_t index) {
    if (require(m, index < m->memo.count)) append(m, &m->stack, m->memo.items[index]);
}

static void push_global(machine *m, const char *module, const char *name) {
    if (m->status != PIPPIN_OK) return;
    const char *global = pippin_arena_format(m->arena, "%.100s.%.100s", module, name);
    if (!allocated(m, global)) return;
    if (!strcmp(global, ORDERED_DICT) || m->allows(global))
        push(m, (pippin_pickle){PIPPIN_PICKLE_GLOBAL, .text = global});
    else
        m->status = pippin_fail(m->err, PIPPIN_ERR_UNSUPPORTED, "the pickle needs %s, and no code is run", global);
}

static void push_call(machine *m) {
    pippin_pickle call = *of_kind(m, pop(m), PIPPIN_PICKLE_TUPLE);
    call.kind = PIPPIN_PICKLE_CALL;
    call.text = of_kind(m, pop(m), PIPPIN_PICKLE_GLOBAL)->text;
    if (m->status != PIPPIN_OK) return;
    push(m, !strcmp(call.text, ORDERED_DICT) && !call.count ? (pippin_pickle){PIPPIN_PICKLE_DICT} : call);
}

static void step(machine *m, unsigned opcode) {
    switch (opcode) {
    case PROTO: take_number(m, 1); break;
    case FRAME: take_number(m, 8); break;
    case MARK: append(m, &m->stack, NULL); break;
    case NONE: push(m, (pippin_pickle){PIPPIN_PICKLE_NONE}); break;
    case NEWTRUE:
    case NEWFALSE: push_integer(m, opcode == NEWTRUE); break;
    case BININT1:
    case BININT2: push_integer(m, (int64_t)take_number(m, opcode == BININT1 ? 1 : 2)); break;
    case BININT: push_integer(m, take_signed(m, 4)); break;
    case LONG1: push_integer(m, take_signed(m, take_number(m, 1))); break;
    case BINUNICODE:
    case SHORT_BINUNICODE:
        push(m,
             (pippin_pickle){PIPPIN_PICKLE_STRING, .text = take_text(m, take_number(m, opcode == BINUNICODE ? 4 : 1))});
        break;
    case EMPTY_LIST: push(m, (pippin_pickle){PIPPIN_PICKLE_LIST}); break;
    case EMPTY_DICT: push(m, (pippin_pickle){PIPPIN_PICKLE_DICT}); break;
    case EMPTY_TUPLE: make_tuple(m, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: make_tuple(m, opcode - TUPLE1 + 1); break;
    case TUPLE: make_tuple(m, unmark(m)); break;
    case APPEND: add_items(m, PIPPIN_PICKLE_LIST, 1); break;
    case APPENDS: add_items(m, PIPPIN_PICKLE_LIST, unmark(m)); break;
    case SETITEM: add_items(m, PIPPIN_PICKLE_DICT, 2); break;
    case SETITEMS: add_items(m, PIPPIN_PICKLE_DICT, unmark(m)); break;
    case BINPUT:
    case LONG_BINPUT: remember(m, take_number(m, opcode == BINPUT ? 1 : 4)); break;
    case MEMOIZE: remember(m, m->memo.count); break;
    case BINGET:
    case LONG_BINGET: recall(m, take_number(m, opcode == BINGET ? 1 : 4)); break;
    case GLOBAL: {
        const char *module = take_line(m);
        push_global(m, module, take_line(m));
        break;
    }
    case STACK_GLOBAL: {
        const char *name = of_kind(m, pop(m), PIPPIN_PICKLE_STRING)->text;
        push_global(m, of_kind(m, pop(m), PIPPIN_PICKLE_STRING)->text, name);
        break;
    }
    case REDUCE: push_call(m); break;
    case BUILD:
        pop(m);
        of_kind(m, below(m, 0), PIPPIN_PICKLE_DICT);
        break;
    case BINPERSID: {
        pippin_pickle id = *of_kind(m, pop(m), PIPPIN_PICKLE_TUPLE);
        id.kind = PIPPIN_PICKLE_PERSISTENT;
        push(m, id);
        break;
    }
    default: m->status = pippin_fail(m->err, PIPPIN_ERR_UNSUPPORTED, "the pickle opcode 0x%02x is not allowed", opcode);
    }
}

pippin_status pippin_pickle_read(pippin_arena *arena, pippin_bytes *input, bool (*allows)(const char *global),
                                 const pippin_pickle **out, pippin_error *err) {
    machine m = {.arena = arena, .input = input, .allows = allows, .spare.text = "", .err = err};
    *out = NULL;
    for (size_t count = 0; count < PIPPIN_PICKLE_MAX_OPCODES; count++) {
        unsigned opcode = (unsigned)take_number(&m, 1);
        PIPPIN_TRY(m.status);
        if (opcode != STOP) {
            step(&m, opcode);
            continue;
        }
        const pippin_pickle *result = pop(&m);
        if (require(&m, !m.stack.count)) *out = result;
        return m.status;
    }
    return pippin_fail(err, PIPPIN_ERR_LIMIT, "the pickle has more than %d opcodes", PIPPIN_PICKLE_MAX_OPCODES);
}

const pippin_pickle *pippin_pickle_item(const pippin_pickle *object, size_t index, pippin_pickle_kind kind) {
    return object && index < object->count && object->items[index]->kind == kind ? object->items[index] : NULL;
}
