#include "base/output.h"
#include "commands/commands.h"
#include "model.h"
#include "model_files.h"
#include "options.h"

static void describe_call(pippin_json_writer *json, const char *input, const char *output,
                          const pippin_ndarrays *arrays) {
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "input", input);
    pippin_json_put_string(json, "output", output);
    pippin_json_begin_object(json, "shapes");
    for (size_t i = 0; i < arrays->count; i++) {
        pippin_json_begin_array(json, arrays->items[i].name);
        for (size_t axis = 0; axis < arrays->items[i].rank; axis++)
            pippin_json_put_int(json, NULL, arrays->items[i].shape[axis]);
        pippin_json_end_array(json);
    }
    pippin_json_end_object(json);
    pippin_json_end_object(json);
}

static pippin_status call(pippin_cli *cli, pippin_model *model, pippin_state *state, const char *input,
                          const char *output, pippin_json_writer *report) {
    pippin_ndarrays *inputs, *outputs;
    PIPPIN_TRY(pippin_ndarrays_read(input, &inputs, cli->err));
    pippin_status status = pippin_predict(model, NULL, state, inputs->items, inputs->count, &outputs, cli->err);
    pippin_ndarrays_free(inputs);
    if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "%s", input);
    status = pippin_ndarrays_write(output, outputs->items, outputs->count, cli->err);
    describe_call(report, input, output, outputs);
    pippin_ndarrays_free(outputs);
    return status;
}

static pippin_status check_outputs(pippin_cli *cli, const pippin_model *model, pippin_cli_list inputs,
                                   pippin_cli_list outputs) {
    for (size_t i = 0; i < outputs.count; i++) {
        PIPPIN_TRY(pippin_cli_check_not_model(cli, model, outputs.items[i]));
        for (size_t j = 0; j < inputs.count; j++)
            PIPPIN_TRY(pippin_check_not_input(outputs.items[i], inputs.items[j], cli->err));
    }
    return PIPPIN_OK;
}

static pippin_status call_each(pippin_cli *cli, pippin_model *model, pippin_cli_list inputs, pippin_cli_list outputs) {
    pippin_state *state;
    PIPPIN_TRY(check_outputs(cli, model, inputs, outputs));
    PIPPIN_TRY(pippin_model_prepare(model, cli->err)); /* So that a fault of the model is not laid on an input. */
    PIPPIN_TRY(pippin_state_create(model, &state, cli->err));
    pippin_buffer text = {0};
    pippin_json_writer report = {.out = &text};
    pippin_json_begin_object(&report, NULL);
    pippin_json_begin_array(&report, "calls");
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < inputs.count && status == PIPPIN_OK; i++)
        status = call(cli, model, state, inputs.items[i], outputs.items[i], &report);
    pippin_json_end_array(&report);
    pippin_json_end_object(&report);
    if (status == PIPPIN_OK && cli->json) status = pippin_cli_print_buffer(cli, &text);
    pippin_buffer_free(&text);
    pippin_state_destroy(state);
    return status;
}

pippin_status pippin_command_predict(pippin_cli *cli) {
    pippin_cli_model_options opening = {0};
    pippin_cli_list inputs = {0}, outputs = {0};
    const pippin_cli_option options[] = {
        {"input", "FILE", "A safetensors file with an array for each input", .list = &inputs},
        {"output", "FILE", "Where the outputs go. The pair may repeat; the calls share one state", .list = &outputs},
        PIPPIN_CLI_MODEL_OPTIONS(&opening),
        {0},
    };
    const char *name = pippin_cli_parse(cli, options, 1, 1).items[0];
    if (!inputs.count || inputs.count != outputs.count)
        pippin_cli_wrong_usage(cli, "each call needs one --input and one --output");
    pippin_model *model;
    PIPPIN_TRY(pippin_cli_open_model(cli, name, &opening, &model));
    pippin_status status = call_each(cli, model, inputs, outputs);
    pippin_cli_close_model(model);
    return status;
}
