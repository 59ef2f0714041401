/* Prints those of its arguments that name a registered op. */
#include <stdio.h>

#include "ops/op.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (pippin_op_find(argv[i])) puts(argv[i]);
    return 0;
}
