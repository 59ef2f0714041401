/* A model of the AMX instructions that the kernels use, from their descriptions in Intel's manual. Each thread has its
 * own registers. Where the processor would fault, the program aborts. */
#ifndef PIPPIN_TEST_LEVELS_AMX_H
#define PIPPIN_TEST_LEVELS_AMX_H

#include <stddef.h>

void amx_load_config(const void *config);                    /* LDTILECFG */
void amx_release(void);                                      /* TILERELEASE */
void amx_load(int tile, const void *base, size_t stride);    /* TILELOADD */
void amx_store(int tile, void *base, size_t stride);         /* TILESTORED */
void amx_zero(int tile);                                     /* TILEZERO */
void amx_dot_signed(int destination, int first, int second); /* TDPBSSD */

#endif
