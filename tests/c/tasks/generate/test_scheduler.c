/* The scheduler, through the public functions. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "support/check.h"
#include "support/requests.h"

static atomic_size_t unfinished;

static void ended(void *context, pippin_status status, const pippin_error *error) {
    (void)error;
    if (status != PIPPIN_OK) ((request *)context)->finish = PIPPIN_FINISH_ERROR;
    unfinished--;
}

static void submit(pippin_scheduler *scheduler, kind k, request *r) {
    r->scheduler = scheduler;
    unfinished++;
    pippin_generation generation = {.model = models[k],
                                    .prompt = r->prompt,
                                    .count = r->count,
                                    .options = &r->options,
                                    .callback = note,
                                    .ended = ended,
                                    .context = r};
    assert_ok(pippin_scheduler_submit(scheduler, &generation, &err), &err);
}

static pippin_scheduler_counts run_all(kind k, size_t count, uint64_t bytes) {
    pippin_scheduler *scheduler;
    assert_ok(pippin_scheduler_create(8, bytes, &scheduler, &err), &err);
    for (size_t i = 0; i < count; i++) submit(scheduler, k, &requests[i]);
    while (unfinished) usleep(1000);
    pippin_scheduler_counts counts = pippin_scheduler_count(scheduler);
    pippin_scheduler_destroy(scheduler);
    return counts;
}

static void a_shared_system_prompt_is_held_and_computed_once(void **state) {
    (void)state;
    enum { SYSTEM = 1500, CLIENTS = 8 };
    for (size_t i = 0; i < CLIENTS; i++) make(&requests[i], SYSTEM, i, 20, 10);
    pippin_cache *cache = new_cache(PLENTY);
    pippin_session *sessions[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        requests[i].options.cache = cache;
        assert_ok(pippin_session_create(models[PAGED], &sessions[i], &err), &err);
        assert_ok(pippin_session_start(sessions[i], requests[i].prompt, SYSTEM + 20, &requests[i].options, &err), &err);
    }
    while (!pippin_session_progress(sessions[CLIENTS - 1])->token_count)
        assert_ok(pippin_sessions_step(sessions, CLIENTS, 2 * PAGE, &err), &err);
    /* Each has the page where its prompt ends twice: as it was published, and as it goes on. */
    assert_in_range(pippin_cache_bytes(cache) / page_bytes(), SYSTEM / PAGE + CLIENTS, SYSTEM / PAGE + 2 * CLIENTS);
    for (size_t i = 0; i < CLIENTS; i++) pippin_session_destroy(sessions[i]);
    pippin_cache_destroy(cache);

    run_all(PAGED, CLIENTS, PLENTY);
    size_t computed = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        computed += requests[i].count - requests[i].cached;
        assert_as_alone(PAGED, &requests[i]);
    }
    assert_in_range(computed, SYSTEM, SYSTEM + CLIENTS * 2 * PAGE);
}

static uint64_t session_bytes(kind k) {
    pippin_session *session;
    assert_ok(pippin_session_create(models[k], &session, &err), &err);
    assert_ok(pippin_generate(session, text, 100, &make(requests, 0, 0, 0, MAX_ANSWER)->options, NULL, NULL, &err),
              &err);
    uint64_t bytes = pippin_session_working_bytes(session);
    pippin_session_destroy(session);
    return bytes;
}

static void a_paused_request_goes_on_to_the_same_answer(void **state) {
    (void)state;
    for (kind k = PAGED; k <= RECURRENT; k++) {
        /* Somewhere in this range, all are admitted and then outgrow the bound. */
        uint64_t pauses = 0, working = session_bytes(k);
        for (uint64_t bytes = 2 * working; !pauses && bytes < 5 * working + 40 * page_bytes();
             bytes += 2 * page_bytes()) {
            for (size_t i = 0; i < 3; i++) make(&requests[i], 0, i, 30, MAX_ANSWER);
            pauses = run_all(k, 3, bytes).pauses;
        }
        assert_true(pauses > 0);
        for (size_t i = 0; i < 3; i++) {
            assert_int_equal(requests[i].finish, PIPPIN_FINISH_LENGTH);
            assert_int_equal(requests[i].cached, 0);
            assert_as_alone(k, &requests[i]);
        }
    }
}

static void requests_fail_alone_and_stay_within_the_bound(void **state) {
    (void)state;
    for (kind k = 0; k < KINDS; k++) {
        uint64_t bound = 3 * session_bytes(k) + 2 * pippin_model_describe(models[k])->state_bytes;
        for (size_t i = 0; i < 20; i++) make(&requests[i], i % 3 * 70, i, 1 + 11 * i, 8);
        requests[4].prompt[requests[4].count - 1] = TINY_POISON;
        requests[9].prompt[0] = TINY_VOCAB_SIZE;
        run_all(k, 20, bound);
        for (size_t i = 0; i < 20; i++) {
            assert_int_equal(requests[i].finish, i == 4 || i == 9 ? PIPPIN_FINISH_ERROR : PIPPIN_FINISH_LENGTH);
            assert_in_range(requests[i].most_bytes, 0, bound);
            if (i != 4 && i != 9) assert_as_alone(k, &requests[i]);
        }
    }
}

static void a_sessions_memory_does_not_depend_on_the_threads(void **state) {
    (void)state;
    pippin_model *few = models[PAGED];
    uint64_t bytes = session_bytes(PAGED);
    models[PAGED] =
        tiny_model_open(folders[0], &(pippin_model_options){.size = sizeof(pippin_model_options), .threads = 16});
    assert_int_equal(session_bytes(PAGED), bytes);
    pippin_model_close(models[PAGED]);
    models[PAGED] = few;
}

typedef struct {
    pippin_scheduler *scheduler;
    size_t questions;
    int state_bytes;
    atomic_bool began, unwanted;
    pippin_status status;
} decision;

static bool is_wanted(void *context) { return !((decision *)context)->unwanted; }

/* Draws the decision out, so that it could not end by itself within the test. */
static bool on_pass(void *context, size_t tokens) {
    decision *d = context;
    d->began = tokens > 0;
    if (d->questions > 1) usleep(20000);
    return true;
}

static void *decide(void *context) {
    decision *d = context;
    pippin_buffer body = {0};
    pippin_buffer_format(&body, "{\"state\":\"%0*d\",\"questions\":{", d->state_bytes, 0);
    for (size_t i = 0; i < d->questions; i++)
        pippin_buffer_format(&body, "%s\"q%zu\":{\"type\":\"noul\",\"instructions\":\"Item %zu?\"}", i ? "," : "", i,
                             i);
    pippin_buffer_add_text(&body, "}}");
    pippin_decide_options options = {
        .size = sizeof options, .callback = is_wanted, .before_pass = on_pass, .context = d};
    pippin_decider *decider;
    char *reply = NULL;
    d->status = pippin_decider_create(models[PAGED], &decider, NULL);
    if (d->status == PIPPIN_OK)
        d->status = pippin_scheduler_decide(d->scheduler, decider, body.data, body.size, &options, &reply, NULL);
    pippin_free(reply);
    pippin_decider_destroy(decider);
    pippin_buffer_free(&body);
    return NULL;
}

static void short_requests_pass_long_decisions(void **state) {
    (void)state;
    pippin_scheduler *scheduler;
    assert_ok(pippin_scheduler_create(8, PLENTY, &scheduler, &err), &err);
    decision long_ones[3], short_one = {.scheduler = scheduler, .questions = 1};
    pthread_t threads[PIPPIN_COUNT(long_ones)];
    for (size_t i = 0; i < PIPPIN_COUNT(long_ones); i++) {
        long_ones[i] = (decision){.scheduler = scheduler, .questions = 4000};
        require(!pthread_create(&threads[i], NULL, decide, &long_ones[i]));
        while (!long_ones[i].began) usleep(1000);
    }
    decide(&short_one);
    submit(scheduler, PAGED, make(requests, 10, 0, 0, 5));
    while (unfinished) usleep(1000);
    for (size_t i = 0; i < PIPPIN_COUNT(long_ones); i++) {
        long_ones[i].unwanted = true;
        pthread_join(threads[i], NULL);
        assert_int_equal(long_ones[i].status, PIPPIN_ERR_CANCELLED);
    }
    assert_int_equal(short_one.status, PIPPIN_OK);
    assert_int_equal(requests->finish, PIPPIN_FINISH_LENGTH);
    pippin_scheduler_destroy(scheduler);
}

static atomic_bool waiter_refused, waiter_started;

static bool note_waiter(void *context, const pippin_progress *progress) {
    (void)context;
    static int rounds; /* In the first few, the runner's prompt also brings a new try. */
    if (!progress && ++rounds > 4) waiter_refused = true;
    if (progress) waiter_started = true;
    return true;
}

/* Goes on slowly until the waiter starts, and then gives up. */
static bool note_runner(void *context, const pippin_progress *progress) {
    usleep(20000);
    return note(context, progress) && !waiter_started;
}

static void the_pages_of_an_ended_decision_admit_a_waiting_request(void **state) {
    (void)state;
    request *runner = &requests[1], *waiter = &requests[2];
    uint64_t bound = 2 * session_bytes(PAGED) + 30 * page_bytes();
    pippin_scheduler *scheduler;
    assert_ok(pippin_scheduler_create(8, bound, &scheduler, &err), &err);
    decision d = {.scheduler = scheduler, .questions = 1000, .state_bytes = 1300};
    pthread_t thread;
    require(!pthread_create(&thread, NULL, decide, &d));
    while (pippin_scheduler_count(scheduler).bytes < 20 * page_bytes()) usleep(1000);
    pippin_generation generation = {.model = models[PAGED], .ended = ended};
    for (request *r = runner; r <= waiter; r++) {
        make(r, 0, r == waiter, r == waiter ? 22 * PAGE : 1, MAX_ANSWER);
        generation.prompt = r->prompt, generation.count = r->count, generation.options = &r->options;
        generation.callback = r == waiter ? note_waiter : note_runner, generation.context = r;
        unfinished++;
        assert_ok(pippin_scheduler_submit(scheduler, &generation, &err), &err);
    }
    while (!waiter_refused && !waiter_started) usleep(1000);
    bool waited = !waiter_started;
    d.unwanted = true;
    pthread_join(thread, NULL);
    pippin_scheduler_destroy(scheduler);
    assert_true(waited && waiter_started);
    assert_int_equal(runner->finish, PIPPIN_FINISH_NONE); /* It had not run to its end. */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shared_system_prompt_is_held_and_computed_once),
        cmocka_unit_test(a_paused_request_goes_on_to_the_same_answer),
        cmocka_unit_test(requests_fail_alone_and_stay_within_the_bound),
        cmocka_unit_test(a_sessions_memory_does_not_depend_on_the_threads),
        cmocka_unit_test(short_requests_pass_long_decisions),
        cmocka_unit_test(the_pages_of_an_ended_decision_admit_a_waiting_request),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
