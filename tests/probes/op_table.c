/* Prints the table of MIL's ops for docs/reference/ops.md. */
#include <stdio.h>

#include "graph/blocks.h"
#include "ops/op.h"

static void print_op(const char *family, const pippin_op_def *op) {
    printf("| `%s` | %s |", op->name, family);
    for (int i = 0; i < PIPPIN_MAX_PARAMS && op->params[i].name; i++)
        if (strcmp(op->params[i].name, PIPPIN_CAPTURED) != 0)
            printf(op->params[i].flags & PIPPIN_PARAM_OPTIONAL ? " [%s]" : " %s", op->params[i].name);
    puts(" |");
}

int main(void) {
    puts("| Op | Family | Parameters |\n|---|---|---|");
    const pippin_op_family *family;
    const char *name;
    for (size_t index = 0; (family = pippin_op_family_at(index, &name)); index++)
        for (size_t i = 0; i < family->count; i++)
            if (!(family->ops[i].flags & PIPPIN_OP_COMPOSITE)) print_op(name, &family->ops[i]);
    return 0;
}
