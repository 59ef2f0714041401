#include "tasks/convert/calibration_text.h"

#include "base/encoding.h"
#include "base/map.h"
#include "model/question.h"

enum { COMMON_TOKENS = 4096 }; /* A merge's id grows with its rarity, so the first ones make ordinary openings. */

/* None is among those of `validate`, which would then flatter a package. */
static const char *const QUESTIONS[] = {
    "Tell me about the history of the printing press.",
    "Write a Python function that merges two sorted lists.",
    "A train covers 180 km in 2 hours and 15 minutes. What is its average speed?",
    "Write a short letter to my landlord about a leaking tap.",
    "How do vaccines work?",
    "Traduis en anglais : « Nous partirons demain matin s'il ne pleut pas. »",
    "Give me a recipe for lentil soup.",
    "Who was Marie Curie, and when did she live?",
    "Return this as JSON: order 7731, two lamps at $24.50, to Oslo by 3 May 2031.",
    "Tell me a story about a fox who is afraid of the dark.",
    "What is the difference between a stock and a bond?",
    "Erkläre kurz, warum es Jahreszeiten gibt.",
    "I can't sleep before exams. What should I do?",
    "Write an SQL query for the five customers who spent most last year.",
    "Describe the geography and the largest cities of Brazil.",
    "Make this more formal: hey, can't come on tuesday, let's do fri at 10 instead",
    "Solve 3x + 7 = 25 and show each step.",
    "Write a news report on a football match that ended 3-2.",
    "请用几句话介绍一下长城。",
    "Plan three days in Kyoto on a small budget.",
    "Why does my C program crash after free(p); p->next = NULL;?",
    "Write a poem about the sea in winter.",
    "What caused the First World War?",
    "¿Cuáles son las ventajas de la energía solar?",
    "Is this review positive or negative, and why? \"Lovely screen, but the battery died in a week.\"",
    "Compare octopuses and squid in a table.",
    "Hi! How are you today?",
    "Summarise the plot of Hamlet.",
    "How do I find large files from a Linux shell?",
    "Should cities ban cars from their centres? Give both sides.",
    "Write an encyclopedia entry about a jazz album.",
    "Explain what a contract needs in order to be valid.",
};

typedef struct {
    pippin_conversion *conversion;
    const pippin_decoder *decoder;
    pippin_calibration_text *text;
    pippin_chat *chat; /* NULL without a usable tokenizer. */
    int32_t *opening;  /* What the tokenizer puts before any text, such as BOS. */
    size_t opening_count;
    pippin_buffer file;
    int32_t *file_tokens;
} author;

static size_t run_count(const pippin_calibration_text *text) { return pippin_divide_up(text->count, text->length); }

/* A file with more than enough text gives runs from all over it. */
static pippin_status read_file(author *a, pippin_error *err) {
    const char *path = a->conversion->options.calibration_file;
    pippin_calibration_text *text = a->text;
    size_t available, body = text->length - a->opening_count, runs = run_count(text);
    pippin_encoding encoding = {a->conversion->options.calibration_encoding, "--encoding"};
    PIPPIN_TRY(pippin_read_encoded_file(path, encoding, &a->file, err));
    PIPPIN_TRY(pippin_tokenizer_encode(pippin_chat_tokenizer(a->chat), pippin_buffer_text(&a->file), a->file.size,
                                       PIPPIN_ENCODE_PARSE_SPECIAL, &a->file_tokens, &available, err));
    if (!available) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: holds no text to calibrate on", path);
    size_t stride = pippin_max(body, available / runs), filled = 0;
    for (size_t run = 0; run < runs && run * stride < available; run++) {
        size_t taken = pippin_min(body, available - run * stride);
        memcpy(text->tokens + filled + a->opening_count, a->file_tokens + run * stride, taken * sizeof *text->tokens);
        filled += a->opening_count + taken;
    }
    text->count = pippin_min(text->count, filled);
    pippin_sha256 hash;
    PIPPIN_TRY(pippin_sha256_of(a->file.data, a->file.size, &hash, err));
    pippin_json_put_string(&a->conversion->report, "text_sha256", hash.hex);
    return PIPPIN_OK;
}

/* Every other run is a chat, if the model has a template. The rest start from one token. */
static pippin_status write_openings(author *a, pippin_error *err) {
    const pippin_calibration_text *text = a->text;
    size_t common = pippin_min(a->decoder->vocab_size, COMMON_TOKENS), chats = 0;
    for (size_t run = 0; run < run_count(text); run++) {
        int32_t *tokens = text->tokens + run * text->length;
        tokens[a->opening_count] = (int32_t)((pippin_hash(PIPPIN_HASH_START, &run, sizeof run) >> 8) % common);
        for (size_t i = a->opening_count + 1; i < text->length; i++) tokens[i] = PIPPIN_TOKEN_TO_SAMPLE;
        if (!a->chat || run % 2 == 0) continue;
        pippin_prompt *prompt;
        pippin_status status =
            pippin_question_encode(a->chat, a->decoder, QUESTIONS[run / 2 % PIPPIN_COUNT(QUESTIONS)], &prompt, err);
        if (status == PIPPIN_ERR_NOMEM) return status;
        if (status != PIPPIN_OK) continue;
        memcpy(tokens, prompt->ids, pippin_min(prompt->count, text->length) * sizeof *tokens);
        pippin_prompt_free(prompt);
        chats++;
    }
    pippin_json_put_int(&a->conversion->report, "chats", (int64_t)chats);
    return PIPPIN_OK;
}

/* The model can write its own text without a tokenizer. */
static pippin_status make_text(author *a, pippin_error *err) {
    pippin_calibration_text *text = a->text;
    bool own = a->conversion->options.calibrate_self;
    pippin_status status = pippin_chat_open(a->conversion->release.tokenizer, &a->chat, err);
    if (status == PIPPIN_ERR_NOMEM || (status != PIPPIN_OK && !own))
        return pippin_error_prefix(err, status, "calibration needs the tokenizer");
    if (a->chat)
        PIPPIN_TRY(pippin_tokenizer_encode(pippin_chat_tokenizer(a->chat), "", 0, PIPPIN_ENCODE_ADD_SPECIAL,
                                           &a->opening, &a->opening_count, err));
    a->opening_count = pippin_min(a->opening_count, text->length > 1); /* A second one would close the text. */
    if (pippin_decoder_check_tokens(a->decoder, a->opening, a->opening_count, NULL) != PIPPIN_OK) a->opening_count = 0;
    text->tokens = pippin_arena_new(&a->conversion->arena, int32_t, run_count(text) * text->length);
    if (!text->tokens) return pippin_fail_nomem(err);
    for (size_t run = 0; a->opening_count && run < run_count(text); run++)
        text->tokens[run * text->length] = *a->opening;

    pippin_json_writer *json = &a->conversion->report;
    pippin_json_begin_object(json, "calibration");
    pippin_json_put_string(json, "text", own ? "self" : "file");
    PIPPIN_TRY(own ? write_openings(a, err) : read_file(a, err));
    pippin_json_put_int(json, "tokens", (int64_t)text->count);
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

pippin_status pippin_calibration_text_make(pippin_conversion *conversion, const pippin_decoder *decoder,
                                           pippin_calibration_text *text) {
    author a = {.conversion = conversion, .decoder = decoder, .text = text};
    pippin_status status = make_text(&a, conversion->err);
    pippin_free(a.file_tokens);
    pippin_buffer_free(&a.file);
    pippin_free(a.opening);
    pippin_chat_close(a.chat);
    return status;
}
