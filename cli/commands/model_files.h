/* A model's files are inputs too, and so never an output. */
#ifndef PIPPIN_CLI_MODEL_FILES_H
#define PIPPIN_CLI_MODEL_FILES_H

#include "cli.h"

/* As pippin_check_not_input, for the weights, configs, tokenizer and templates. `output` may be NULL. */
pippin_status pippin_cli_check_not_model(pippin_cli *cli, const pippin_model *model, const char *output);

#endif
