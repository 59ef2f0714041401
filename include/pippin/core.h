/* Results, errors and the types that every other header uses. Include <pippin.h>, not this file. */
#ifndef PIPPIN_CORE_H
#define PIPPIN_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define PIPPIN_API extern "C" __attribute__((visibility("default")))
#else
#define PIPPIN_API __attribute__((visibility("default")))
#endif

typedef enum {
    PIPPIN_OK = 0,
    PIPPIN_ERR_NOMEM = 1,
    PIPPIN_ERR_IO = 2,          /* A file is missing, or cannot be read or written. */
    PIPPIN_ERR_FORMAT = 3,      /* A file or text is damaged. */
    PIPPIN_ERR_UNSUPPORTED = 4, /* It is valid, but needs something that pippin lacks. */
    PIPPIN_ERR_ARGUMENT = 5,    /* The caller's input does not suit the call or the model. */
    PIPPIN_ERR_LIMIT = 6,       /* The input is past the model's context or a stated limit. */
    PIPPIN_ERR_NUMERIC = 7,     /* A result is not a finite number. */
    PIPPIN_ERR_CANCELLED = 8    /* The caller's callback asked to stop. */
} pippin_status;

/* One line for a person, naming the file and the cause. Written only on failure. */
typedef struct {
    char message[1024];
} pippin_error;

typedef enum {
    PIPPIN_MATH_FAST = 0,  /* Integer dot products where the weights allow. */
    PIPPIN_MATH_EXACT = 1, /* fp32 throughout, weights decoded as Core ML defines them. */
    PIPPIN_MATH_FP16 = 2   /* Unfused, with every result rounded to its declared type, as a device may. */
} pippin_math;

/* What to make of a checkpoint's matrices. */
typedef enum {
    PIPPIN_QUANTIZE_NONE = 0, /* As stored. */
    PIPPIN_QUANTIZE_FP16 = 1,
    PIPPIN_QUANTIZE_INT8 = 2, /* One scale per output channel. */
    PIPPIN_QUANTIZE_INT4 = 3, /* One scale per block of 32. */
    PIPPIN_QUANTIZE_LUT4 = 4, /* Palettes of 16 values, and one scale per output channel. */
    PIPPIN_QUANTIZE_LUT6 = 5, /* Of 64. From here on, for pippin_convert only. */
    PIPPIN_QUANTIZE_LUT8 = 6, /* Of 256. */
    PIPPIN_QUANTIZE_NL4 = 7   /* Like INT4, but its 16 levels lie closer together near zero. */
} pippin_quantize;

/* "major.minor.patch" of the library in use. */
PIPPIN_API const char *pippin_version(void);

/* Frees memory that the library handed over, such as a JSON report. */
PIPPIN_API void pippin_free(void *memory);

#endif
