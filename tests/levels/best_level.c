/* Fails unless the best level here is the one named: the tests pass on any processor, so they would not notice. */
#include <stdio.h>
#include <string.h>

#include "base/cpu.h"

int main(int argc, char **argv) {
    pippin_cpu_level level = PIPPIN_CPU_LEVEL_COUNT - 1;
    while (!pippin_cpu_supports(level)) level--;
    puts(pippin_cpu_level_name(level));
    return argc != 2 || strcmp(argv[1], pippin_cpu_level_name(level)) != 0;
}
