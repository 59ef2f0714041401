#include "text/jinja/builtin.h"

const jinja_builtin *pippin_jinja_find_builtin(const jinja_builtin *table, jinja_text name) {
    for (; name.size && table->name; table++)
        if (table->name[0] == name.data[0] && pippin_jinja_spells(name, table->name)) return table;
    return NULL;
}

const jinja_builtin *pippin_jinja_find_filter(jinja_text name) {
    const jinja_builtin *found = pippin_jinja_find_builtin(pippin_jinja_value_filters, name);
    return found ? found : pippin_jinja_find_builtin(pippin_jinja_sequence_filters, name);
}

const jinja_builtin *pippin_jinja_find_test(jinja_text name) {
    return pippin_jinja_find_builtin(pippin_jinja_tests, name);
}

jinja_value pippin_jinja_function(jinja_context *c, const jinja_builtin *builtin, jinja_value self, jinja_value name) {
    jinja_function *function = pippin_jinja_new(c, jinja_function);
    *function = (jinja_function){.builtin = builtin, .self = self, .name = name};
    return (jinja_value){JINJA_FUNCTION, .function = function};
}

static void bind_arguments(jinja_context *c, const jinja_builtin *builtin, jinja_call *call) {
    size_t count = builtin->parameters[0] != 0;
    for (const char *at = builtin->parameters; *at; at++) count += *at == ' ';
    if (call->raw.positional.count > count)
        pippin_jinja_raise(c, "'%s' takes at most %zu arguments", builtin->name, count);
    for (size_t i = 0; i < call->raw.positional.count; i++) call->at[i] = call->raw.positional.items[i];
    for (size_t i = 0; i < call->raw.named.count; i++) {
        jinja_text name = pippin_jinja_as_text(c, call->raw.named.pairs[i].key);
        int index = pippin_jinja_word_index(builtin->parameters, name);
        if (index < 0 || call->at[index].kind != JINJA_ABSENT)
            pippin_jinja_raise(c, "'%s' got an unexpected argument '%.*s'", builtin->name, JINJA_SHOW(name));
        call->at[index] = call->raw.named.pairs[i].value;
    }
    for (int i = 0; i < builtin->required; i++)
        if (call->at[i].kind == JINJA_ABSENT)
            pippin_jinja_raise(c, "'%s' needs %d of its arguments", builtin->name, builtin->required);
}

jinja_value pippin_jinja_invoke(jinja_context *c, const char *role, jinja_function function,
                                jinja_arguments arguments) {
    if (!function.builtin)
        pippin_jinja_throw(c, PIPPIN_ERR_UNSUPPORTED, "the %s '%.*s' is not supported", role,
                           JINJA_SHOW(function.name.string->text));
    jinja_call call = {.self = function.self, .variant = function.builtin->variant, .raw = arguments};
    if (function.builtin->parameters) bind_arguments(c, function.builtin, &call);
    pippin_jinja_enter(c);
    jinja_value result = function.builtin->run(c, &call);
    pippin_jinja_leave(c);
    return result;
}
