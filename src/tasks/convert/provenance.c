#include "tasks/convert/provenance.h"

#include <string.h>

#include "base/file.h"
#include "formats/yaml.h"
#include "tasks/convert/card.h"

/* NULL for a card that is missing, or that the hub could not read either. */
static pippin_status read_card(pippin_conversion *conversion, const char *folder, const pippin_json **out) {
    const char *path = pippin_arena_join(&conversion->arena, folder, PIPPIN_CARD_NAME);
    pippin_status status = path ? pippin_yaml_read_front_matter(&conversion->arena, path, out, NULL) : PIPPIN_ERR_NOMEM;
    if (status != PIPPIN_OK) *out = NULL;
    return status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(conversion->err) : PIPPIN_OK;
}

/* Of a text, or of a list of texts. YAML's spellings of nothing are none. */
static bool has_text(const pippin_json *value) {
    bool list = pippin_json_is(value, PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < (list ? value->count : 1); i++) {
        const char *text = pippin_json_string(list ? &value->items[i] : value);
        if (!text || !*text || !strcmp(text, "null") || !strcmp(text, "~")) return false;
    }
    return !list || value->count;
}

pippin_status pippin_put_source(pippin_conversion *conversion) {
    const pippin_json *card;
    PIPPIN_TRY(read_card(conversion, conversion->source, &card));
    if (conversion->options.base && !has_text(pippin_json_get(card, pippin_license_keys[0])))
        PIPPIN_TRY(read_card(conversion, conversion->options.base, &card));
    pippin_json_writer *json = &conversion->report;
    pippin_json_begin_object(json, "source");
    pippin_json_put_string(json, "name", conversion->source_name);
    pippin_json_put_string(json, "revision", conversion->options.source_revision);
    for (const char *const *key = pippin_license_keys; *key; key++)
        if (has_text(pippin_json_get(card, *key))) pippin_json_put_value(json, *key, pippin_json_get(card, *key));
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

/* As a POSIX shell reads it. `option` may be empty, and nothing is added without a `word`. */
static void add_word(pippin_buffer *out, const char *option, const char *word) {
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,/@:+";
    if (!word) return;
    const char *quote = *word && !word[strspn(word, PLAIN)] ? "" : "'";
    pippin_buffer_format(out, "%s%s %s", *option ? " --" : "", option, quote);
    for (; *word; word++) pippin_buffer_format(out, *word == '\'' ? "'\\%c'" : "%c", *word);
    pippin_buffer_add_text(out, quote);
}

static void add_size(pippin_buffer *out, const char *option, size_t value) {
    if (value) pippin_buffer_format(out, " --%s %zu", option, value);
}

static void add_real(pippin_buffer *out, const char *option, double value) {
    if (value == 0) return;
    pippin_buffer_format(out, " --%s ", option);
    pippin_format_float(out, value);
}

static void add_options(pippin_buffer *out, const pippin_convert_options *options) {
    static const char *const maths[] = {NULL, "exact", "fp16"};
    static const char *const targets[] = {NULL, "gpu", "neural-engine"};
    add_word(out, "target", targets[options->target]);
    add_size(out, "max-part-bytes", options->max_part_bytes);
    add_word(out, "revision", options->source_revision);
    add_word(out, "base", options->base ? "BASE" : NULL);
    add_word(out, "quantize", options->quantize ? pippin_quantize_name(options->quantize) : NULL);
    add_real(out, "bits", options->bits);
    if (options->int8_table) pippin_buffer_add_text(out, " --int8-table");
    add_word(out, "calibrate",
             options->calibrate_self     ? "self"
             : options->calibration_file ? "FILE"
             : options->no_calibration   ? "none"
                                         : NULL);
    add_word(out, "encoding", options->calibration_encoding);
    add_size(out, "calibration-tokens", options->calibration_tokens);
    add_word(out, "math", maths[options->math]);
    if (options->mtp) pippin_buffer_add_text(out, " --mtp");
    if (options->stateless) pippin_buffer_add_text(out, " --stateless");
    add_size(out, "max-context-length", options->max_context_length);
    add_size(out, "max-query-length", options->max_query_length);
    add_word(out, "functions", options->functions);
    add_size(out, "block-size", options->block_size);
    if (options->sink || options->no_sink)
        pippin_buffer_format(out, " --sink %zu", options->no_sink ? 0 : options->sink);
    add_size(out, "window", options->window);
    add_size(out, "lut-bits", options->lut_bits);
    add_real(out, "max-kl", options->max_kl);
}

pippin_status pippin_put_command(pippin_conversion *conversion) {
    pippin_buffer command = {0};
    pippin_buffer_add_text(&command, "pippin convert");
    bool like_option = *conversion->source_name == '-';
    if (!like_option) add_word(&command, "", conversion->source_name);
    add_word(&command, "output", conversion->in_parts ? "FOLDER" : conversion->name);
    add_options(&command, &conversion->options);
    if (like_option) {
        pippin_buffer_add_text(&command, " --");
        add_word(&command, "", conversion->source_name);
    }
    pippin_status status = pippin_buffer_status(&command, conversion->err);
    pippin_json_put_string(&conversion->report, "command", pippin_buffer_text(&command));
    pippin_buffer_free(&command);
    return status;
}
