#include <string.h>

#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"

static pippin_status match(const pippin_tokenizer *tokenizer, pippin_error *err) {
    static const char schema[] = "{\"properties\": {\"a\": {\"$ref\": \"#\"}, \"b\": {\"pattern\": \"^[x-z]+$\", "
                                 "\"maxLength\": 3, \"minimum\": 0.5}}, \"not\": {\"required\": [\"c\"]}}";
    pippin_grammar *grammar;
    pippin_matcher *matcher;
    PIPPIN_TRY(pippin_grammar_from_schema(schema, strlen(schema), &grammar, err));
    pippin_status status = pippin_matcher_create(grammar, tokenizer, &matcher, err);
    pippin_grammar_destroy(grammar);
    for (const char *text = "{\"a\": {\"b\": \"xy\"}}"; status == PIPPIN_OK && *text; text++) {
        uint32_t mask[TINY_VOCAB_SIZE / 32 + 1];
        status = pippin_matcher_mask(matcher, mask, err);
        if (status == PIPPIN_OK) status = pippin_matcher_accept(matcher, *text, err);
    }
    if (status == PIPPIN_OK) assert_true(pippin_matcher_is_complete(matcher));
    pippin_matcher_destroy(matcher);
    return status;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    pippin_error err;
    pippin_tokenizer *tokenizer;
    char *folder = tiny_model_create((tiny_model_options){.layers = 1});
    for (size_t failing = 1, made = 1; failing <= made + 1; failing++) {
        allocations_reset(0);
        assert_ok(pippin_tokenizer_open(folder, &tokenizer, &err), &err);
        allocations_reset(failing);
        pippin_status status = match(tokenizer, &err);
        made = allocations_made();
        assert_int_equal(status, failing <= made ? PIPPIN_ERR_NOMEM : PIPPIN_OK);
        pippin_tokenizer_close(tokenizer);
    }
    allocations_reset(0);
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
