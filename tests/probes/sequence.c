/* sequence MODEL MATH NO_PASSES THREADS LOGITS [QUANTIZE [DEVICE]]: drives two sequences of a decoder by the lines of
 * standard input.
 *
 *   feed S ID...     appends; the logits of every token go to the file LOGITS, as floats
 *   both N ID...     the first N ids to sequence 0 and the others to sequence 1, in one pass
 *   prompt S ID...   starts a prompt, prints how many tokens were reused, and feeds the rest for the last logits
 *   mark S, commit S N, fork S (from the other), rewind S N (prints the length) */
#include <stdio.h>
#include <stdlib.h>

#include "model/model.h"

enum { MAX_NUMBERS = 4096 };

typedef struct {
    pippin_model *model;
    const pippin_decoder *decoder;
    pippin_sequence *sequences[2];
    FILE *logits;
    pippin_error err;
} rig;

static pippin_status feed(rig *r, pippin_feed *feeds, size_t count) {
    PIPPIN_TRY(pippin_decoder_feed(feeds, count, &r->err));
    for (size_t i = 0; i < count; i++)
        if (fwrite(feeds[i].logits, r->decoder->vocab_size * sizeof(float), feeds[i].wanted, r->logits) !=
            feeds[i].wanted)
            return pippin_fail(&r->err, PIPPIN_ERR_IO, "cannot write the logits");
    return PIPPIN_OK;
}

static pippin_status obey(rig *r, const char *verb, size_t first, const int32_t *ids, size_t count) {
    pippin_sequence *sequence = r->sequences[first % 2];
    if (!strcmp(verb, "feed")) return feed(r, &(pippin_feed){sequence, ids, count, count}, 1);
    if (!strcmp(verb, "both")) {
        pippin_feed feeds[] = {{r->sequences[0], ids, first, first},
                               {r->sequences[1], ids + first, count - first, count - first}};
        return feed(r, feeds, 2);
    }
    if (!strcmp(verb, "prompt")) {
        size_t reused = pippin_sequence_start_prompt(sequence, ids, count);
        printf("%zu\n", reused);
        return feed(r, &(pippin_feed){sequence, ids + reused, count - reused, 1}, 1);
    }
    if (!strcmp(verb, "mark")) pippin_sequence_mark(sequence);
    if (!strcmp(verb, "commit")) return pippin_sequence_commit(sequence, (size_t)ids[0], &r->err);
    if (!strcmp(verb, "fork")) pippin_sequence_fork(sequence, r->sequences[1 - first % 2]);
    if (!strcmp(verb, "rewind")) printf("%zu\n", pippin_sequence_rewind(sequence, (size_t)ids[0]));
    return PIPPIN_OK;
}

static pippin_status run(rig *r, char **args) {
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.math = (pippin_math)strtol(args[1], NULL, 10);
    options.no_passes = strtol(args[2], NULL, 10);
    options.threads = (int)strtol(args[3], NULL, 10);
    options.quantize = args[5] ? (pippin_quantize)strtol(args[5], NULL, 10) : PIPPIN_QUANTIZE_NONE;
    options.device = args[5] ? args[6] : NULL;
    PIPPIN_TRY(pippin_model_open(args[0], &options, &r->model, &r->err));
    PIPPIN_TRY(pippin_model_decoder(r->model, &r->decoder, &r->err));
    for (size_t i = 0; i < 2; i++) PIPPIN_TRY(pippin_sequence_create(r->decoder, &r->sequences[i], &r->err));
    if (!(r->logits = fopen(args[4], "wb"))) return pippin_fail(&r->err, PIPPIN_ERR_IO, "cannot open %s", args[4]);
    static char line[12 * MAX_NUMBERS];
    static int32_t numbers[MAX_NUMBERS];
    while (fgets(line, sizeof line, stdin)) {
        char *rest, *verb = strtok_r(line, " \n", &rest);
        size_t count = 0;
        for (const char *word; count < MAX_NUMBERS && (word = strtok_r(NULL, " \n", &rest));)
            numbers[count++] = (int32_t)strtol(word, NULL, 10);
        if (count) PIPPIN_TRY(obey(r, verb, (size_t)numbers[0], numbers + 1, count - 1));
    }
    return PIPPIN_OK;
}

int main(int argc, char **argv) {
    if (argc < 6 || argc > 8) return 2;
    rig r = {0};
    bool failed = run(&r, argv + 1) != PIPPIN_OK;
    if (failed) fprintf(stderr, "%s\n", r.err.message);
    if (r.logits) failed |= fclose(r.logits) != 0;
    for (size_t i = 0; i < 2; i++) pippin_sequence_destroy(r.sequences[i]);
    pippin_model_close(r.model);
    return failed;
}
