#include "text/jinja/builtin.h"

static jinja_value range(jinja_context *c, const jinja_call *call) {
    bool alone = call->at[1].kind == JINJA_ABSENT;
    int64_t at = alone ? 0 : pippin_jinja_as_int(c, call->at[0]), stop = pippin_jinja_as_int(c, call->at[!alone]),
            step = pippin_jinja_int_or(c, call->at[2], 1);
    if (!step) pippin_jinja_raise(c, "a range's step cannot be zero");
    jinja_list items = {0};
    while (step > 0 ? at < stop : at > stop) {
        if (items.count == PIPPIN_JINJA_MAX_RANGE)
            pippin_jinja_throw(c, PIPPIN_ERR_LIMIT, "a range has more than %d items", PIPPIN_JINJA_MAX_RANGE);
        pippin_jinja_push(c, &items, pippin_jinja_int(at));
        if (__builtin_add_overflow(at, step, &at)) break;
    }
    return pippin_jinja_sequence(c, JINJA_RANGE, items);
}

static jinja_value make_mapping(jinja_context *c, const jinja_call *call) {
    if (call->raw.positional.count > 1)
        pippin_jinja_raise(c, "a dict or namespace is made from at most one other value");
    jinja_dict dict = {0};
    if (call->raw.positional.count) {
        jinja_value source = call->raw.positional.items[0];
        if (source.kind == JINJA_UNDEFINED) pippin_jinja_expected(c, "a dict", source);
        jinja_list pairs =
            source.kind == JINJA_DICT ? pippin_jinja_pairs(c, source.dict) : pippin_jinja_items(c, source);
        for (size_t i = 0; i < pairs.count; i++) {
            jinja_list pair = pippin_jinja_items(c, pairs.items[i]);
            if (pair.count != 2) pippin_jinja_raise(c, "a dict is made from pairs");
            pippin_jinja_put(c, &dict, pair.items[0], pair.items[1]);
        }
    }
    for (size_t i = 0; i < call->raw.named.count; i++)
        pippin_jinja_put(c, &dict, call->raw.named.pairs[i].key, call->raw.named.pairs[i].value);
    return pippin_jinja_mapping(c, (jinja_kind)call->variant, dict);
}

static jinja_value raise_exception(jinja_context *c, const jinja_call *call) {
    jinja_text message = pippin_jinja_str(c, call->at[0]);
    pippin_jinja_raise(c, "%.*s", JINJA_SHOW(message));
}

/* Names are English whatever the locale, as they are for a Python program that has not set one. */
static void add_time_field(jinja_context *c, jinja_builder *out, const struct tm *now, uint32_t field, bool unpadded) {
    static const char *const days[] = {"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                         "July",    "August",   "September", "October", "November", "December"};
    const char *day = days[(unsigned)now->tm_wday % 7], *month = months[(unsigned)now->tm_mon % 12];
    if (field == 'a' || field == 'b' || field == 'h') {
        pippin_jinja_add_marked(c, out, field == 'a' ? day : month, 3, PIPPIN_FROM_TEMPLATE);
    } else if (field == 'A' || field == 'B') {
        pippin_jinja_add_plain(c, out, field == 'A' ? day : month);
    } else if (field == 'p') {
        pippin_jinja_add_plain(c, out, now->tm_hour < 12 ? "AM" : "PM");
    } else if (field && field < 0x80 && strchr("CdDeFGHIjmMnRStTuUVwWyY%", (int)field)) {
        char text[64], format[] = {'%', (char)field, 0};
        size_t size = strftime(text, sizeof text, format, now), skipped = 0;
        while (unpadded && !strchr("DFRT", (int)field) && skipped + 1 < size && strchr("0 ", text[skipped])) skipped++;
        pippin_jinja_add_marked(c, out, text + skipped, size - skipped, PIPPIN_FROM_TEMPLATE);
    } else if (field != 'z' && field != 'Z') { /* These are empty: the time that transformers formats has no zone. */
        pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "the time format %%%c is not supported",
                           field < 0x80 ? (int)field : '?');
    }
}

static jinja_value strftime_now(jinja_context *c, const jinja_call *call) {
    jinja_text format = pippin_jinja_as_text(c, call->at[0]);
    if (!c->now) {
        time_t seconds = time(NULL);
        c->now = localtime_r(&seconds, pippin_jinja_new(c, struct tm));
        if (!c->now) pippin_jinja_throw(c, PIPPIN_ERR_IO, "the local time is unknown");
    }
    jinja_builder out = {0};
    for (size_t at = 0; at < format.size;) {
        size_t start = at;
        if (pippin_jinja_next(format, &at) != '%' || at == format.size) {
            pippin_jinja_add(c, &out, pippin_jinja_cut(format, start, at));
            continue;
        }
        bool unpadded = format.data[at] == '-' && at + 1 < format.size;
        at += unpadded;
        add_time_field(c, &out, c->now, pippin_jinja_next(format, &at), unpadded);
    }
    return pippin_jinja_string(c, pippin_jinja_built(&out));
}

static const jinja_builtin globals[] = {
    {"range", range, "start stop step", 1},
    {"dict", make_mapping, NULL, 0, JINJA_DICT},
    {"namespace", make_mapping, NULL, 0, JINJA_NAMESPACE},
    {"raise_exception", raise_exception, "message", 1},
    {"strftime_now", strftime_now, "format", 1},
    {NULL},
};

jinja_value pippin_jinja_global(jinja_context *c, jinja_value name) {
    const jinja_builtin *builtin = pippin_jinja_find_builtin(globals, name.string->text);
    if (!builtin && pippin_jinja_word_index("cycler joiner lipsum", name.string->text) < 0)
        return (jinja_value){JINJA_ABSENT};
    return pippin_jinja_function(c, builtin, pippin_jinja_none(), name);
}
