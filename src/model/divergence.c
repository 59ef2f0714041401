#include "model/divergence.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { FEWEST_FORKS = 4, FORKED_BYTES = 1 << 29 /* Each fork copies the page that it writes. */ };

/* Prose, figures, a question and code, since each drives other channels to their extremes. */
const char pippin_sample_text[] =
    "The orchard lies on a slope above the river, where cold air drains away on spring nights and the blossom is "
    "seldom lost to frost. Most of its trees were grafted, because an apple grown from seed is rarely like its parent. "
    "In October the pickers start at seven in the morning, and by noon they have filled 120 crates of 18 kilograms "
    "each. The fruit that is bruised goes to the press, and the rest is kept in a cool, dark barn until the winter.\n\n"
    "Question: Why does a ripe apple float in water?\n"
    "Answer: About a fifth of its volume is air, so it is less dense than the water around it.\n\n"
    "def total_weight(crates):\n    return sum(crate.weight for crate in crates)\n";

pippin_divergence pippin_divergence_of(const float *expected, const float *actual, size_t width, int32_t next) {
    size_t best = 0, chosen = 0;
    for (size_t i = 1; i < width; i++) {
        if (expected[i] > expected[best]) best = i;
        if (actual[i] > actual[chosen]) chosen = i;
    }
    double expected_sum = 0, actual_sum = 0, cross = 0;
    for (size_t i = 0; i < width; i++) {
        double p = (double)expected[i] - expected[best], q = (double)actual[i] - actual[chosen], weight = exp(p);
        expected_sum += weight;
        actual_sum += exp(q);
        cross += weight * (p - q);
    }
    double kl = fmax(cross / expected_sum + log(actual_sum / expected_sum), 0);
    if (!isfinite(cross)) kl = INFINITY;
    pippin_divergence row = {.rows = 1, .agreeing = best == chosen, .kl = kl, .worst_kl = kl};
    if (next < 0) return row;
    row.predictions = 1;
    row.loss = log(actual_sum) + actual[chosen] - actual[next];
    row.expected_loss = log(expected_sum) + expected[best] - expected[next];
    return row;
}

void pippin_divergence_add(pippin_divergence *sum, const pippin_divergence *more) {
    sum->rows += more->rows;
    sum->agreeing += more->agreeing;
    sum->kl += more->kl;
    sum->worst_kl = fmax(sum->worst_kl, more->worst_kl);
    sum->predictions += more->predictions;
    sum->loss += more->loss;
    sum->expected_loss += more->expected_loss;
}

pippin_status pippin_lane_start(pippin_lane *lane, pippin_error *err) {
    PIPPIN_TRY(pippin_model_decoder(lane->model, &lane->decoder, err));
    PIPPIN_TRY(pippin_sequence_create(lane->decoder, &lane->sequence, err));
    lane->logits = calloc(PIPPIN_LANE_ROWS * lane->decoder->vocab_size, sizeof(float));
    return lane->logits ? PIPPIN_OK : pippin_fail_nomem(err);
}

void pippin_lane_stop(pippin_lane *lane) {
    pippin_sequence_destroy(lane->sequence);
    free(lane->logits);
}

typedef struct {
    const pippin_lane *expected, *actual;
    const int32_t *next;
    size_t next_count;
    pippin_divergence rows[PIPPIN_LANE_ROWS];
} comparison;

static void compare_row(void *context, size_t row, int thread) {
    (void)thread;
    comparison *c = context;
    size_t width = c->expected->decoder->vocab_size;
    c->rows[row] = pippin_divergence_of(c->expected->logits + row * width, c->actual->logits + row * width, width,
                                        row < c->next_count ? c->next[row] : -1);
}

void pippin_lanes_compare(pippin_pool *pool, const pippin_lane *expected, const pippin_lane *actual, size_t rows,
                          const int32_t *next, size_t next_count, pippin_divergence *sum) {
    assert(rows <= PIPPIN_LANE_ROWS && expected->decoder->vocab_size == actual->decoder->vocab_size);
    comparison c = {.expected = expected, .actual = actual, .next = next, .next_count = next_count};
    pippin_pool_run(pool, compare_row, &c, rows);
    for (size_t row = 0; row < rows; row++) pippin_divergence_add(sum, &c.rows[row]);
}

static pippin_status take_logits(const pippin_feed *feed, size_t width, float *out, pippin_error *err) {
    size_t position = pippin_sequence_length(feed->sequence) - feed->wanted;
    for (size_t i = 0; i < feed->wanted * width; i++)
        if (!isfinite(feed->logits[i]))
            return pippin_fail(err, PIPPIN_ERR_NUMERIC, "logit %zu at position %zu is %s", i % width,
                               position + i / width, isnan(feed->logits[i]) ? "not a number" : "infinite");
    memcpy(out, feed->logits, feed->wanted * width * sizeof *out);
    return PIPPIN_OK;
}

/* A model in parts has logits for one token a call, and each call reads all its weights. So its prefill function fills
 * the cache, and then forks of the sequence, each cut back to one row, share a pass. `feeds` have their sequences. */
static pippin_status feed_forks(pippin_sequence *sequence, const int32_t *tokens, size_t count, pippin_feed *feeds,
                                size_t forks, size_t width, float *out, pippin_error *err) {
    size_t position = pippin_sequence_length(sequence);
    PIPPIN_TRY(pippin_decoder_feed(&(pippin_feed){.sequence = sequence, .tokens = tokens, .count = count}, 1, err));
    for (size_t done = 0; done < count; done += forks) {
        size_t rows = pippin_min(forks, count - done);
        for (size_t i = 0; i < rows; i++) {
            feeds[i] =
                (pippin_feed){.sequence = feeds[i].sequence, .tokens = tokens + done + i, .count = 1, .wanted = 1};
            pippin_sequence_fork(feeds[i].sequence, sequence);
            pippin_sequence_rewind(feeds[i].sequence, position + done + i);
        }
        PIPPIN_TRY(pippin_decoder_feed(feeds, rows, err));
        for (size_t i = 0; i < rows; i++) PIPPIN_TRY(take_logits(&feeds[i], width, out + (done + i) * width, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_feed_rows(pippin_sequence *sequence, const int32_t *tokens, size_t count, size_t step,
                               size_t width, float *out, pippin_error *err) {
    const pippin_decoder *decoder = pippin_sequence_decoder(sequence);
    size_t forks =
        decoder->ports[PIPPIN_PREFILL].function ? FORKED_BYTES / pippin_max(decoder->layout.page_bytes, 1) : 0;
    forks = pippin_min(pippin_min(forks, PIPPIN_MAX_BATCH), pippin_min(step, count));
    if (forks >= FEWEST_FORKS) {
        pippin_feed feeds[PIPPIN_MAX_BATCH] = {0};
        pippin_status status = PIPPIN_OK;
        for (size_t i = 0; i < forks && status == PIPPIN_OK; i++)
            status = pippin_sequence_create(decoder, &feeds[i].sequence, err);
        if (status == PIPPIN_OK) status = feed_forks(sequence, tokens, count, feeds, forks, width, out, err);
        for (size_t i = 0; i < forks; i++) pippin_sequence_destroy(feeds[i].sequence);
        return status;
    }
    for (size_t done = 0; done < count; done += step) {
        size_t rows = pippin_min(step, count - done);
        pippin_feed feed = {.sequence = sequence, .tokens = tokens + done, .count = rows, .wanted = rows};
        PIPPIN_TRY(pippin_decoder_feed(&feed, 1, err));
        PIPPIN_TRY(take_logits(&feed, width, out + done * width, err));
    }
    return PIPPIN_OK;
}
