/* The commands, a file each. main.c holds their table. */
#ifndef PIPPIN_CLI_COMMANDS_H
#define PIPPIN_CLI_COMMANDS_H

#include "cli.h"

pippin_cli_action pippin_command_bench;
pippin_cli_action pippin_command_cache;
pippin_cli_action pippin_command_convert;
pippin_cli_action pippin_command_decide;
pippin_cli_action pippin_command_devices;
pippin_cli_action pippin_command_embed;
pippin_cli_action pippin_command_eval;
pippin_cli_action pippin_command_fit;
pippin_cli_action pippin_command_inspect;
pippin_cli_action pippin_command_predict;
pippin_cli_action pippin_command_pull;
pippin_cli_action pippin_command_run;
pippin_cli_action pippin_command_serve;
pippin_cli_action pippin_command_tokenize;
pippin_cli_action pippin_command_validate;

#endif
