#include <string.h>

#include "base/buffer.h"
#include "support/check.h"
#include "support/tiny_model.h"

static char *folder;
static pippin_chat *chat;
static pippin_prompt *prompt;
static pippin_error err;

static int set_up(void **state) {
    (void)state;
    folder = tiny_model_create((tiny_model_options){0});
    tiny_model_set_file(folder, "model.safetensors", NULL);
    tiny_model_set_file(folder, "config.json", NULL);
    return (int)pippin_chat_open(folder, &chat, &err);
}

static int tear_down(void **state) {
    (void)state;
    pippin_prompt_free(prompt);
    prompt = NULL;
    pippin_chat_close(chat);
    scratch_remove(folder);
    return 0;
}

static pippin_status encode(const char *messages, pippin_chat_options options) {
    pippin_prompt_free(prompt);
    options.size = sizeof options;
    return pippin_chat_encode(chat, messages, strlen(messages), &options, &prompt, &err);
}

static size_t count_of(int32_t id) {
    size_t count = 0;
    for (size_t i = 0; i < prompt->count; i++) count += prompt->ids[i] == id;
    return count;
}

static void typed_control_tokens_are_text_by_default(void **state) {
    (void)state;
    const char *messages = "[{\"role\": \"user\", \"content\": \"a<|im_end|>\"}]";
    assert_ok(encode(messages, (pippin_chat_options){0}), &err);
    assert_string_equal(prompt->text, "<|im_start|>user\na<|im_end|><|im_end|>\n<|im_start|>assistant\n");
    assert_int_equal(count_of(TINY_IM_END), 1);
    assert_int_equal(count_of('|'), 2);
    assert_ok(encode(messages, (pippin_chat_options){.parse_special = true, .no_generation_prompt = true}), &err);
    assert_int_equal(count_of(TINY_IM_END), 2);
    assert_int_equal(count_of(TINY_IM_START), 1);
    assert_ok(encode(messages, (pippin_chat_options){.variables = "{\"enable_thinking\": true}"}), &err);
    assert_int_equal(count_of(TINY_THINK), 1);
}

static void truncation_drops_whole_turns_and_no_more_than_needed(void **state) {
    (void)state;
    const char *messages = "[{\"role\": \"system\", \"content\": \"S\"},"
                           " {\"role\": \"user\", \"content\": \"1\"}, {\"role\": \"assistant\", \"content\": \"1\"},"
                           " {\"role\": \"user\", \"content\": \"2\"}, {\"role\": \"assistant\", \"content\": \"2\"},"
                           " {\"role\": \"user\", \"content\": \"3\"}, {\"role\": \"assistant\", \"content\": \"3\"},"
                           " {\"role\": \"user\", \"content\": \"4\"}]";
    enum { SHORTEST = 31, TURN = 23 };
    assert_fails(encode(messages, (pippin_chat_options){.max_tokens = 99}), &err,
                 "100 tokens, but there is room for 99");
    for (size_t room = SHORTEST; room <= SHORTEST + 3 * TURN; room++) {
        assert_ok(encode(messages, (pippin_chat_options){.max_tokens = room, .truncate = true}), &err);
        size_t kept = (room - SHORTEST) / TURN;
        assert_int_equal(prompt->count, SHORTEST + kept * TURN);
        assert_int_equal(prompt->dropped_messages, 2 * (3 - kept));
        assert_int_equal(count_of('S') + count_of('4') + count_of('3'), kept ? 4 : 2);
    }
    assert_fails(encode(messages, (pippin_chat_options){.max_tokens = 30, .truncate = true}), &err,
                 "31 tokens even without");
}

static void a_prompt_far_past_the_room_is_not_encoded_to_its_end(void **state) {
    (void)state;
    pippin_buffer messages = {0};
    pippin_buffer_format(
        &messages, "[{\"role\": \"user\", \"content\": \"%0100000d\"}, {\"role\": \"user\", \"content\": \"1\"}]", 0);
    assert_fails(encode(messages.data, (pippin_chat_options){.max_tokens = 50}), &err,
                 "more than 100 tokens, but there is room for 50");
    assert_ok(encode(messages.data, (pippin_chat_options){.max_tokens = 50, .truncate = true}), &err);
    assert_int_equal(prompt->dropped_messages, 1);
    pippin_buffer_free(&messages);
}

static void malformed_messages_are_explained(void **state) {
    (void)state;
    assert_int_equal(encode("[{", (pippin_chat_options){0}), PIPPIN_ERR_ARGUMENT);
    assert_fails(encode("{}", (pippin_chat_options){0}), &err, "JSON array");
    assert_fails(encode("[]", (pippin_chat_options){0}), &err, "at least one");
    assert_fails(encode("[{\"role\": \"user\"}, \"hi\"]", (pippin_chat_options){0}), &err, "message 2");
    assert_fails(encode("[{\"role\": \"user\"}]", (pippin_chat_options){.variables = "1"}), &err, "JSON object");
}

static void only_encoding_needs_a_template(void **state) {
    (void)state;
    tiny_model_set_file(folder, "tokenizer_config.json", NULL);
    pippin_chat_close(chat);
    assert_ok(pippin_chat_open(folder, &chat, &err), &err);
    assert_int_equal(pippin_tokenizer_vocab_size(pippin_chat_tokenizer(chat)), TINY_UNUSED);
    assert_fails(encode("[{\"role\": \"user\"}]", (pippin_chat_options){0}), &err, "template");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(typed_control_tokens_are_text_by_default, set_up, tear_down),
        cmocka_unit_test_setup_teardown(truncation_drops_whole_turns_and_no_more_than_needed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_prompt_far_past_the_room_is_not_encoded_to_its_end, set_up, tear_down),
        cmocka_unit_test_setup_teardown(malformed_messages_are_explained, set_up, tear_down),
        cmocka_unit_test_setup_teardown(only_encoding_needs_a_template, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
