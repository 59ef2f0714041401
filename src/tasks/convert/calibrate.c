#include "tasks/convert/calibrate.h"

#include "tasks/convert/calibration_text.h"
#include "weights/importance.h"

enum {
    RUN_LENGTH = 256,
    FEED_LENGTH = 128, /* Tokens whose logits are held at once. */
    TURNS = 4          /* The first parts of the text each turn the sketches toward the main directions. */
};

/* An input of one or more matrices. */
typedef struct {
    const pippin_node *first_reader;
    pippin_moments moments;
} input;

typedef struct {
    pippin_conversion *conversion;
    pippin_model *model;
    pippin_sequence *sequence;
    input *inputs; /* By the value's id. */
    pippin_buffer scratch;
} calibration;

static bool is_linear(const pippin_node *node) {
    return !strcmp(node->op, "linear") && pippin_node_arg(node, "weight")->name;
}

static input *input_of(const calibration *c, const pippin_node *linear) {
    return &c->inputs[pippin_node_arg(linear, "x")->id];
}

static pippin_status observe(void *context, const pippin_op_call *call, double seconds) {
    (void)seconds;
    calibration *c = context;
    if (!is_linear(call->node) || input_of(c, call->node)->first_reader != call->node) return PIPPIN_OK;
    pippin_moments *moments = &input_of(c, call->node)->moments;
    return pippin_moments_add(call->compute, moments, pippin_floats(call->in[0]),
                              pippin_count(call->in[0]) / moments->width, &c->scratch, c->conversion->err);
}

static pippin_status find_inputs(calibration *c, pippin_error *err) {
    pippin_arena *arena = &c->conversion->arena;
    if (!(c->inputs = pippin_arena_new(arena, input, c->model->graph->value_count))) return pippin_fail_nomem(err);
    for (const pippin_node *node = c->model->graph->functions->first; node; node = node->next) {
        if (!is_linear(node) || input_of(c, node)->first_reader) continue;
        input_of(c, node)->first_reader = node;
        size_t width = (size_t)pippin_node_arg(node, "weight")->type.shape.dims[1];
        if (!pippin_moments_init(&input_of(c, node)->moments, arena, width)) return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

static void for_each_input(calibration *c, void (*change)(pippin_moments *moments)) {
    for (size_t id = 0; id < c->model->graph->value_count; id++)
        if (c->inputs[id].first_reader) change(&c->inputs[id].moments);
}

/* Every row's logits are asked for, since only what they need is computed. */
static pippin_status run_text(calibration *c, const pippin_calibration_text *text, pippin_error *err) {
    pippin_sequence *sequence = c->sequence;
    pippin_frame_observe(pippin_sequence_frame(sequence), observe, c);
    for (size_t done = 0, turns = 0; done < text->count;) {
        size_t position = done % text->length;
        size_t count = pippin_min(pippin_min(text->length - position, text->count - done), FEED_LENGTH);
        if (!position) pippin_sequence_rewind(sequence, 0);
        /* After a sixteenth, an eighth and a quarter of the text. */
        if (turns < TURNS - 1 && done && done >= text->count >> (TURNS - turns)) {
            for_each_input(c, pippin_moments_turn);
            turns++;
        }
        PIPPIN_TRY(pippin_decoder_feed(
            &(pippin_feed){.sequence = sequence, .tokens = text->tokens + done, .count = count, .wanted = count}, 1,
            err));
        done += count;
        PIPPIN_TRY(
            pippin_report_progress(c->conversion->export.progress, PIPPIN_STAGE_CALIBRATE, done, text->count, err));
    }
    return PIPPIN_OK;
}

static pippin_status measure(calibration *c, const pippin_calibration_text *text, pippin_map *importance,
                             pippin_error *err) {
    /* Fusion would hide the input of each MLP's last matrix. */
    PIPPIN_TRY(pippin_calibration_model_open(c->conversion, text->length, PIPPIN_PASSES_UNFUSED, &c->model));
    PIPPIN_TRY(pippin_sequence_create(&c->model->decoder, &c->sequence, err));
    PIPPIN_TRY(find_inputs(c, err));
    PIPPIN_TRY(run_text(c, text, err));
    for_each_input(c, pippin_moments_finish);
    for (const pippin_node *node = c->model->graph->functions->first; node; node = node->next) {
        if (!is_linear(node)) continue;
        const char *name = pippin_arena_format(&c->conversion->arena, "%s", pippin_node_arg(node, "weight")->name);
        if (!name || !pippin_map_put(importance, name, strlen(name), &input_of(c, node)->moments.importance))
            return pippin_fail_nomem(err);
    }
    return PIPPIN_OK;
}

pippin_status pippin_calibrate(pippin_conversion *conversion, size_t max_positions, pippin_map *importance) {
    size_t asked = conversion->options.calibration_tokens;
    if (asked > PIPPIN_MAX_CALIBRATION_TOKENS)
        return pippin_fail(conversion->err, PIPPIN_ERR_LIMIT, "calibration takes at most %d tokens, not %zu",
                           PIPPIN_MAX_CALIBRATION_TOKENS, asked);
    pippin_calibration_text text = {.count = asked ? asked : PIPPIN_DEFAULT_CALIBRATION_TOKENS};
    text.length = pippin_min(pippin_min(RUN_LENGTH, max_positions), text.count);
    pippin_json_begin_object(&conversion->report, "calibration");
    PIPPIN_TRY(pippin_calibration_text_make(conversion, &text));
    pippin_json_put_int(&conversion->report, "tokens", (int64_t)text.count);
    pippin_json_end_object(&conversion->report);

    calibration c = {.conversion = conversion};
    pippin_status status = measure(&c, &text, importance, conversion->err);
    pippin_sequence_destroy(c.sequence);
    pippin_model_close(c.model);
    pippin_buffer_free(&c.scratch);
    return status;
}
