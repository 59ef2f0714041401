/* The shared cache, through the public functions. */
#include <string.h>

#include "cache/prefixes.h"
#include "tasks/generate/session.h"

/* After the library's headers, whose parameters have the names of its globals. */
#include "support/check.h"
#include "support/requests.h"

static void any_history_of_a_cache_gives_the_cold_answers(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (kind k = 0; k < KINDS; k++) {
        uint64_t limit = pippin_model_describe(models[k])->state_bytes * (k == ONE_PAGE ? 9 : 1) / 3;
        pippin_cache *cache = new_cache(limit);
        size_t reused = 0;
        for (size_t i = 0; i < 40; i++) {
            request *r = requests;
            if (random_next(&seed) % 3 || !i || r->count > 300) {
                make(r, 1 + random_next(&seed) % 4 * 63, random_next(&seed) % 5, random_next(&seed) % 130, 3);
            } else { /* The next turn. */
                memcpy(r->prompt + r->count, r->result.tokens, 3 * sizeof(int32_t));
                r->count += 3;
            }
            reused += ask(k, r, cache, i % 4 ? NULL : "a client");
            assert_as_alone(k, r);
            assert_in_range(pippin_cache_bytes(cache), 1, limit);
        }
        assert_true(reused > 1000);
        pippin_cache_destroy(cache);
    }
}

static void a_client_learns_only_whole_messages_and_pages(void **state) {
    (void)state;
    for (kind k = PAGED; k < KINDS; k += ONE_PAGE) {
        pippin_cache *cache = new_cache(PLENTY);
        text[80] = TINY_IM_END;
        assert_int_equal(ask(k, make(requests, 150, 0, 0, 1), cache, "ann"), 0);
        const size_t common[] = {63, 64, 80, 81, 127, 149, 150}, allowed[] = {0, 64, 64, 81, 81, 128, 150};
        for (size_t i = 0; i < PIPPIN_COUNT(common); i++)
            assert_int_equal(ask(k, make(requests, common[i], i, 5, 1), cache, "ann"), allowed[i]);
        assert_int_equal(ask(k, make(requests, 150, 0, 0, 1), cache, "ann"), 149);
        assert_int_equal(ask(k, requests, cache, "bob"), 0);
        assert_int_equal(ask(k, requests, cache, ""), 0);
        assert_int_equal(ask(k, requests, cache, NULL), 0);
        assert_int_equal(ask(k, make(requests, 100, 0, 5, 1), cache, NULL), 100);
        requests->options.recompute = true;
        assert_int_equal(ask(k, requests, cache, NULL), 0);
        text[80] = 'a';
        pippin_cache_destroy(cache);
    }
    pippin_session *session;
    assert_ok(pippin_session_create(models[PAGED], &session, &err), &err);
    make(requests, 5, 0, 0, 1)->options.client = "ann";
    assert_fails(pippin_session_start(session, text, 5, &requests->options, &err), &err, "needs a cache");
    pippin_session_destroy(session);
}

static void what_was_used_last_is_kept(void **state) {
    (void)state;
    pippin_cache *cache = new_cache(7 * page_bytes());
    for (size_t i = 0; i < 3; i++) ask(PAGED, make(&requests[i], 0, i, 2 * PAGE, 1), cache, NULL);
    assert_int_equal(pippin_cache_bytes(cache), 6 * page_bytes());
    assert_int_equal(ask(PAGED, &requests[0], cache, NULL), 2 * PAGE - 1);
    ask(PAGED, make(&requests[3], 0, 3, 3 * PAGE, 1), cache, NULL);
    assert_int_equal(ask(PAGED, &requests[0], cache, NULL), 2 * PAGE - 1);
    assert_int_equal(ask(PAGED, &requests[1], cache, NULL), 0);
    pippin_cache_destroy(cache);
}

static void a_request_without_a_drafter_leaves_its_state_in_the_cache(void **state) {
    (void)state;
    pippin_cache *cache = new_cache(PLENTY);
    pippin_session *session;
    make(requests, 2 * PAGE, 0, 0, 1)->options.cache = cache;
    assert_ok(pippin_session_create(models[PAGED], &session, &err), &err);
    assert_ok(pippin_session_start(session, text, 2 * PAGE, &requests->options, &err), &err);
    assert_ok(pippin_sessions_step(&session, 1, PAGE, &err), &err);
    pippin_kv *kv = pippin_sequence_kv(session->sequence);
    pippin_page *draft, *adopted = NULL;
    assert_ok(pippin_page_create(&pippin_host_pages, 1, true, NULL, &draft, &err), &err);
    pippin_cache_publish(kv, &(pippin_publication){.length = PAGE, .draft = draft});
    pippin_cache_publish(kv, &(pippin_publication){.length = PAGE});
    pippin_kv_truncate(kv, 0);
    pippin_cache_adopt(kv, text, 2 * PAGE, &adopted);
    assert_ptr_equal(adopted, draft);
    pippin_page_pin(&adopted, NULL);
    pippin_page_pin(&draft, NULL);
    pippin_session_destroy(session);
    pippin_cache_destroy(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_history_of_a_cache_gives_the_cold_answers),
        cmocka_unit_test(a_client_learns_only_whole_messages_and_pages),
        cmocka_unit_test(what_was_used_last_is_kept),
        cmocka_unit_test(a_request_without_a_drafter_leaves_its_state_in_the_cache),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
