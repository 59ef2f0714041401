/* A question's figures for a person, from a report of `eval` or `fit`. */
#ifndef PIPPIN_CLI_DECISIONS_FIGURES_H
#define PIPPIN_CLI_DECISIONS_FIGURES_H

#include "cli.h"

/* Accuracy, calibration and automation, a line each. */
void pippin_figures_summary(pippin_buffer *out, const pippin_json *question);
/* Precision and recall of each label, and the commonest confusions. */
void pippin_figures_labels(pippin_buffer *out, const pippin_json *question);
/* A page that needs no other file and no script, with a confusion matrix and a reliability curve for each question. */
void pippin_figures_page(pippin_buffer *out, const char *model, const pippin_json *by_question);

#endif
