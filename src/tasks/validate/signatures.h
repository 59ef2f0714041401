/* What Core ML asks of an op's arguments beyond what pippin needs to run it, as coremltools 9.0 defines the ops. */
#ifndef PIPPIN_TASKS_VALIDATE_SIGNATURES_H
#define PIPPIN_TASKS_VALIDATE_SIGNATURES_H

typedef struct {
    const char *op;
    int since;            /* The first opset that has it, by iOS version. */
    const char *constant; /* The parameters that cannot be computed, with spaces between them. */
    const char *written;  /* Those with a default, which coremltools always writes out. */
} pippin_mil_signature;

/* NULL for an op of which nothing more is asked. */
const pippin_mil_signature *pippin_mil_signature_of(const char *op);

#endif
