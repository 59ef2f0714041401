/* The commands, a file each. main.c holds their table. */
#ifndef PIPPIN_CLI_COMMANDS_H
#define PIPPIN_CLI_COMMANDS_H

#include "cli.h"

pippin_cli_action pippin_command_pull;

#endif
