/* Prints every function of a package as it is read, before any pass. */
#include <stdio.h>

#include "formats/package.h"
#include "support/print.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pippin_error err;
    pippin_graph *graph;
    pippin_status status = pippin_package_read_with(pippin_package_read_into, argv[1], &graph, &err);
    pippin_buffer text = {0};
    for (size_t i = 0; status == PIPPIN_OK && i < graph->function_count; i++) {
        pippin_print_function(&text, &graph->functions[i]);
        status = pippin_buffer_status(&text, &err);
    }
    if (status == PIPPIN_OK)
        fputs(pippin_buffer_text(&text), stdout);
    else
        fprintf(stderr, "%s\n", err.message);
    pippin_buffer_free(&text);
    pippin_graph_destroy(graph);
    return status != PIPPIN_OK;
}
