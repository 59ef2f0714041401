/* What the comparisons with Jinja2 cannot see: memory errors on damaged templates, threads, and the caller's buffers.
 */
#include <pthread.h>
#include <string.h>

#include "base/bytes.h"
#include "support/check.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer.h"

static const char source[] =
    "{%- macro show(m, sep='|') -%}{{ m.role | upper ~ sep + m['content'].split('<')[-1].strip()[::-1] }}{% endmacro "
    "%}\n"
    "{% set ns = namespace(all='') %}{# note #}{% raw %}{{ {% endraw %}\n"
    "{% for m in messages if m.content is string %}{% set ns.all = ns.all + show(m) %}\n"
    "  {% if loop.last and 1.5e0 * 2 // 1 >= 0x3 %}{% break %}{% endif %}\n"
    "{% endfor %}{% set t | indent(1) %}{{ ns.all }}{% endset %}{{ t }}\n"
    "{{ messages | map(attribute='role') | sort | list | tojson(indent=0) }}{{ '%3s\\x21' % {'a': (1,)}.a }}"
    "{{ '{}'.format('abc'.rsplit('b', 1)[0:2]) | replace('a', 'b') }}";
static const char expected[] = "{{ USER|baSYSTEM|c\n[\n\"system\",\n\"user\"\n]  1!['b', 'c']";
static const char messages[] =
    "[{\"role\": \"user\", \"content\": \"\\u00e9< ab\"}, {\"role\": \"system\", \"content\": \"c\"}]";

typedef struct {
    pippin_arena arena;
    pippin_jinja_variable variable;
    pippin_jinja_input input;
    const pippin_jinja_template *program;
} fixture;

static void prepare(fixture *f) {
    pippin_error err;
    *f = (fixture){.variable = {.name = "messages", .origin = PIPPIN_FROM_STRANGER}, .input = {&f->variable, 1}};
    assert_ok(pippin_json_parse(&f->arena, messages, strlen(messages), &f->variable.value, &err), &err);
    assert_ok(pippin_jinja_compile(&f->arena, source, strlen(source), &f->program, NULL, &err), &err);
}

static void ranges_count_from_the_start_of_the_buffer(void **state) {
    (void)state;
    fixture f;
    prepare(&f);
    pippin_buffer text = {0}, ranges = {0};
    pippin_error err;
    pippin_buffer_add_text(&text, "..");
    assert_ok(pippin_jinja_render(f.program, &f.input, &text, &ranges, &err), &err);
    assert_string_equal(text.data + 2, expected);
    const pippin_text_range want[] = {{10, 12}, {19, 20}};
    assert_int_equal(ranges.size, sizeof want);
    for (size_t i = 0; i < PIPPIN_COUNT(want); i++) {
        const pippin_text_range *got = (const pippin_text_range *)ranges.data + i;
        assert_true(got->begin == want[i].begin && got->end == want[i].end && got->origin == PIPPIN_FROM_STRANGER);
    }
    pippin_buffer_free(&text);
    pippin_buffer_free(&ranges);
    pippin_arena_free(&f.arena);
}

/* Returns its argument if every rendering was right. */
static void *render_often(void *argument) {
    const fixture *f = argument;
    for (int i = 0; i < 200 && argument; i++) {
        pippin_buffer text = {0};
        if (pippin_jinja_render(f->program, &f->input, &text, NULL, NULL) != PIPPIN_OK ||
            strcmp(text.data, expected) != 0)
            argument = NULL;
        pippin_buffer_free(&text);
    }
    return argument;
}

static void *recurse_for_ever(void *argument) {
    static const char endless[] =
        "{% macro m() %}{% for i in [1] %}{{ 1 | default(m()) }}{% endfor %}{% endmacro %}{{ m() }}";
    fixture *f = argument;
    pippin_buffer text = {0};
    if (pippin_jinja_compile(&f->arena, endless, strlen(endless), &f->program, NULL, NULL) != PIPPIN_OK) return NULL;
    return pippin_jinja_render(f->program, &f->input, &text, NULL, NULL) == PIPPIN_ERR_LIMIT ? f : NULL;
}

static void run_on_small_stacks(void *(*work)(void *), int count) {
    fixture f;
    prepare(&f);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    require(pthread_attr_setstacksize(&attributes, 512 << 10) == 0); /* What macOS gives a thread. */
    pthread_t threads[3];
    for (int i = 0; i < count; i++) require(pthread_create(&threads[i], &attributes, work, &f) == 0);
    for (int i = 0; i < count; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    pthread_attr_destroy(&attributes);
    pippin_arena_free(&f.arena);
}

static void threads_share_a_template(void **state) {
    (void)state;
    run_on_small_stacks(render_often, 3);
}

static void the_depth_limit_comes_before_the_end_of_the_stack(void **state) {
    (void)state;
    run_on_small_stacks(recurse_for_ever, 1);
}

static void damaged_templates_render_or_fail_cleanly(void **state) {
    (void)state;
    fixture f;
    prepare(&f);
    uint64_t seed = 1;
    size_t size = strlen(source), rendered = 0, refused = 0;
    for (size_t round = 0; round < 4000; round++) {
        char damaged[sizeof source];
        memcpy(damaged, source, sizeof source);
        size_t to = random_next(&seed) % (size - 4), from = random_next(&seed) % (size - 4);
        memcpy(damaged + to, source + from, 1 + round % 4);
        pippin_arena arena = {0};
        pippin_buffer text = {0}, ranges = {0};
        pippin_error err = {""};
        const pippin_jinja_template *program;
        pippin_status status = pippin_jinja_compile(&arena, damaged, pippin_min(round, size), &program, NULL, &err);
        if (status == PIPPIN_OK) status = pippin_jinja_render(program, &f.input, &text, &ranges, &err);
        if (status != PIPPIN_OK) assert_true(!text.size && !ranges.size && !strncmp(err.message, "line ", 5));
        ++*(status == PIPPIN_OK ? &rendered : &refused);
        pippin_buffer_free(&text);
        pippin_buffer_free(&ranges);
        pippin_arena_free(&arena);
    }
    assert_true(rendered > 100 && refused > 100);
    pippin_arena_free(&f.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_count_from_the_start_of_the_buffer),
        cmocka_unit_test(threads_share_a_template),
        cmocka_unit_test(the_depth_limit_comes_before_the_end_of_the_stack),
        cmocka_unit_test(damaged_templates_render_or_fail_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
