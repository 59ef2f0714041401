#include "decisions/figures.h"

#include <math.h>
#include <string.h>

#include "base/bytes.h"
#include "report.h"
#include "screen.h"

enum { LISTED_CONFUSIONS = 10, CELL = 22, MAX_CELLS = 255, LETTER = 7, MAX_MARGIN = 320, PLOT = 300, AXES = 50 };

#define number pippin_report_number

void pippin_figures_summary(pippin_buffer *out, const pippin_json *question) {
    const pippin_json *interval = pippin_json_get(question, "interval"),
                      *automation = pippin_json_get(question, "automation");
    pippin_buffer_format(out, "accuracy     %.3f on %.0f rows; 95%% interval %.3f to %.3f\n",
                         number(question, "accuracy"), number(question, "count"), number(interval, "low"),
                         number(interval, "high"));
    if (pippin_json_is_set(pippin_json_get(question, "calibration_error")))
        pippin_buffer_format(out, "calibration  error %.3f\n", number(question, "calibration_error"));
    pippin_buffer_format(out, "automated    %.0f rows (%.1f%%) at an accuracy of %g", number(automation, "count"),
                         100 * number(automation, "share"), number(automation, "target_accuracy"));
    if (number(automation, "count")) /* Rounded down, or it would leave out the last row. */
        pippin_buffer_format(out, ", with probabilities from %.6f", floor(number(automation, "threshold") * 1e6) / 1e6);
    pippin_buffer_add_byte(out, '\n');
}

static void add_name(pippin_buffer *out, const char *name, const char *after) {
    pippin_add_printable(out, name, strlen(name), false);
    pippin_buffer_add_text(out, after);
}

static void add_share(pippin_buffer *out, const pippin_json *label, const char *key) {
    if (pippin_json_is_set(pippin_json_get(label, key)))
        pippin_buffer_format(out, "%9.3f  ", number(label, key));
    else
        pippin_buffer_format(out, "%9s  ", "-");
}

/* Names come last, so that figures line up whatever their width. */
void pippin_figures_labels(pippin_buffer *out, const pippin_json *question) {
    pippin_json labels = pippin_report_part(question, "labels", PIPPIN_JSON_OBJECT);
    pippin_buffer_add_text(out, "\n   Rows  Precision     Recall  Label\n");
    for (size_t i = 0; i < labels.count; i++) {
        pippin_buffer_format(out, "%7.0f  ", number(&labels.members[i].value, "count"));
        add_share(out, &labels.members[i].value, "precision");
        add_share(out, &labels.members[i].value, "recall");
        add_name(out, labels.members[i].key, "\n");
    }
    pippin_json confusions = pippin_report_part(question, "confusions", PIPPIN_JSON_ARRAY);
    if (confusions.count) pippin_buffer_add_text(out, "\n   Rows  Commonest confusions\n");
    for (size_t i = 0; i < pippin_min(confusions.count, LISTED_CONFUSIONS); i++) {
        pippin_buffer_format(out, "%7.0f  ", number(&confusions.items[i], "count"));
        add_name(out, pippin_report_text(&confusions.items[i], "label"), " taken for ");
        add_name(out, pippin_report_text(&confusions.items[i], "answer"), "\n");
    }
}

static void add_escaped(pippin_buffer *out, const char *text, const char *after) {
    for (; *text; text++)
        strchr("<>&\"'", *text) ? pippin_buffer_format(out, "&#%d;", *text) : pippin_buffer_add_byte(out, *text);
    pippin_buffer_add_text(out, after);
}

static void add_text_block(pippin_buffer *out, void (*write)(pippin_buffer *, const pippin_json *),
                           const pippin_json *question) {
    pippin_buffer text = {0};
    write(&text, question);
    pippin_buffer_add_text(out, "<pre>");
    add_escaped(out, pippin_buffer_text(&text), "</pre>\n");
    out->failed |= text.failed;
    pippin_buffer_free(&text);
}

static void add_reliability(pippin_buffer *out, const pippin_json *question) {
    pippin_buffer_format(
        out,
        "<h3>Reliability</h3>\n<p>A calibrated model's points lie on the diagonal. Larger ones hold more rows.</p>\n"
        "<svg class='reliability' width='%d' height='%d'><g transform='translate(%d 20)'>\n",
        PLOT + AXES + 20, PLOT + AXES + 20, AXES);
    for (int tick = 0, at = 0; tick <= 5; tick++, at += PLOT / 5)
        pippin_buffer_format(
            out,
            "<path class='grid' d='M%d 0v%dM0 %dh%d'/><text x='%d' y='%d' text-anchor='middle'>%.1f</text>"
            "<text x='-6' y='%d' text-anchor='end'>%.1f</text>\n",
            at, PLOT, at, PLOT, at, PLOT + 18, tick / 5.0, PLOT - at + 4, tick / 5.0);
    pippin_buffer_format(
        out,
        "<text x='%d' y='%d' text-anchor='middle'>Probability of the answer</text>"
        "<text transform='translate(-36 %d) rotate(-90)' text-anchor='middle'>Share that is right</text>\n"
        "<path stroke='gray' stroke-dasharray='4' d='M0 %dL%d 0'/>\n<polyline points='",
        PLOT / 2, PLOT + 40, PLOT / 2, PLOT, PLOT);
    pippin_json bins = pippin_report_part(question, "reliability", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < bins.count; i++)
        pippin_buffer_format(out, "%.1f,%.1f ", PLOT * number(&bins.items[i], "probability"),
                             PLOT * (1 - number(&bins.items[i], "accuracy")));
    pippin_buffer_add_text(out, "'/>\n");
    for (size_t i = 0; i < bins.count; i++) {
        double x = number(&bins.items[i], "probability"), y = number(&bins.items[i], "accuracy"),
               count = number(&bins.items[i], "count");
        pippin_buffer_format(
            out,
            "<circle cx='%.1f' cy='%.1f' r='%.1f'><title>%.0f rows: probability %.3f, right %.3f</title></circle>\n",
            PLOT * x, PLOT * (1 - y), 2 + 10 * sqrt(count / number(question, "count")), count, x, y);
    }
    pippin_buffer_add_text(out, "</g></svg>\n");
}

static size_t place_of(const pippin_json *labels, const char *name) {
    size_t place = 0;
    while (place + 1 < labels->count && strcmp(labels->members[place].key, name) != 0) place++;
    return place;
}

/* Shaded by its share of the label's rows. */
static void add_cell(pippin_buffer *out, const pippin_json *labels, size_t row, size_t column, double count) {
    if (!count) return;
    pippin_buffer_format(out, "<g transform='translate(%zu %zu)'><title>%.0f of ", column * CELL, row * CELL, count);
    add_escaped(out, labels->members[row].key, " answered as ");
    add_escaped(out, labels->members[column].key, "</title>");
    pippin_buffer_format(
        out,
        "<rect class='%s' width='%d' height='%d' opacity='%.2f'/><text class='count' x='%d' y='15'>%.0f</text></g>\n",
        row == column ? "right" : "wrong", CELL, CELL,
        0.2 + 0.5 * sqrt(count / number(&labels->members[row].value, "count")), CELL / 2, count);
}

static void add_matrix(pippin_buffer *out, const pippin_json *question) {
    pippin_json labels = pippin_report_part(question, "labels", PIPPIN_JSON_OBJECT);
    if (labels.count > MAX_CELLS) return; /* Requests that give one id ever new options. */
    size_t margin = 0, side = labels.count * CELL;
    for (size_t i = 0; i < labels.count; i++)
        margin = pippin_max(margin, pippin_min(MAX_MARGIN, 10 + LETTER * labels.members[i].key_size));
    pippin_buffer_format(out,
                         "<h3>Confusion matrix</h3>\n<p>Each row is a label, and each column an answer.</p>\n"
                         "<svg class='matrix' width='%zu' height='%zu'><g transform='translate(%zu %zu)'>\n",
                         margin + side + 1, margin + side + 1, margin, margin);
    for (size_t i = 0, at = 0; i <= labels.count; i++, at += CELL) {
        pippin_buffer_format(out, "<path class='grid' d='M%zu 0v%zuM0 %zuh%zu'/>", at, side, at, side);
        if (i == labels.count) break;
        pippin_buffer_format(out, "<text x='-6' y='%zu' text-anchor='end'>", at + 15);
        add_escaped(out, labels.members[i].key, "</text>");
        pippin_buffer_format(out, "<text transform='translate(%zu -6) rotate(-90)'>", at + 15);
        add_escaped(out, labels.members[i].key, "</text>\n");
        add_cell(out, &labels, i, i, number(&labels.members[i].value, "correct"));
    }
    pippin_json confusions = pippin_report_part(question, "confusions", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; labels.count && i < confusions.count; i++)
        add_cell(out, &labels, place_of(&labels, pippin_report_text(&confusions.items[i], "label")),
                 place_of(&labels, pippin_report_text(&confusions.items[i], "answer")),
                 number(&confusions.items[i], "count"));
    pippin_buffer_add_text(out, "</g></svg>\n");
}

void pippin_figures_page(pippin_buffer *out, const char *model, const pippin_json *by_question) {
    pippin_buffer_add_text(
        out, "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n<title>pippin eval</title>\n<style>\n"
             ":root { color-scheme: light dark; font: 15px system-ui, sans-serif; margin: 2em }\n"
             "text { fill: currentColor; font-size: 12px } .count { font-size: 10px; text-anchor: middle }\n"
             ".grid { stroke: #8884 } .right, circle { fill: #2a7fd4 } .wrong { fill: #e8590c }\n"
             "polyline { fill: none; stroke: #2a7fd4 }\n</style>\n<h1>");
    add_escaped(out, model, "</h1>\n");
    for (size_t i = 0; i < by_question->count; i++) {
        const pippin_json *question = &by_question->members[i].value;
        pippin_buffer_add_text(out, "<h2>");
        add_escaped(out, by_question->members[i].key, "</h2>\n");
        add_text_block(out, pippin_figures_summary, question);
        add_reliability(out, question);
        add_matrix(out, question);
        add_text_block(out, pippin_figures_labels, question);
    }
}
