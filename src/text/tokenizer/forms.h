/* The Unicode normal forms. */
#ifndef PIPPIN_TEXT_TOKENIZER_FORMS_H
#define PIPPIN_TEXT_TOKENIZER_FORMS_H

#include "base/buffer.h"

typedef struct {
    bool compatibility, compose;
} pippin_normal_form;

/* Appends the normal form of valid UTF-8 to `out`. */
void pippin_normal_form_apply(pippin_normal_form form, const char *text, size_t size, pippin_buffer *out);

#endif
