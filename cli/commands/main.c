#include <stdio.h>
#include <string.h>

#include "commands/commands.h"
#include "screen.h"

static const pippin_cli_command commands[] = {
    {"run", "[MODEL] [PROMPT]", "Answer a prompt, or chat in the terminal", pippin_command_run},
    {"decide", "MODEL [FILE]", "Answer typed questions: a request, a file of them, or a table", pippin_command_decide},
    {"fit", "ENCODER TABLE --output DIR", "Make a small decision model from labelled rows", pippin_command_fit},
    {"eval", "MODEL FILE", "Score decisions against labels, or against another model", pippin_command_eval},
    {"embed", "MODEL [FILE]", "Turn texts into vectors with an encoder", pippin_command_embed},
    {"serve", "MODEL...", "Serve chat and decisions over HTTP", pippin_command_serve},
    {"convert", "MODEL --output PATH", "Convert a checkpoint to a Core ML release", pippin_command_convert},
    {"validate", "PATH", "Check a package, or a folder of them, before it ships", pippin_command_validate},
    {"predict", "PACKAGE --input FILE --output FILE", "Call a function on arrays", pippin_command_predict},
    {"inspect", "MODEL", "Show a model's functions, weights and ops", pippin_command_inspect},
    {"tokenize", "MODEL", "Print the token ids of standard input, or of messages", pippin_command_tokenize},
    {"bench", "MODEL", "Measure speed and memory", pippin_command_bench},
    {"devices", "", "List the processors and GPUs that --device can name", pippin_command_devices},
    {"pull", "NAME", "Download a model from Hugging Face and print its folder", pippin_command_pull},
    {"cache", "[list|clear]", "List or clear the packed weights that make models start sooner", pippin_command_cache},
};

static void print_help(FILE *to) {
    fputs("pippin converts, runs and checks Core ML language models on any CPU.\n\n"
          "Usage: pippin COMMAND [ARGUMENTS]\n\nCommands:\n",
          to);
    for (size_t i = 0; i < PIPPIN_COUNT(commands); i++)
        fprintf(to, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\nMODEL is a package, a checkpoint folder, a folder that holds a package and its tokenizer,\n"
          "or a Hugging Face name: owner/name[@revision].\n"
          "`pippin COMMAND --help` lists a command's options; `pippin --version` prints the version.\n",
          to);
}

static int run_command(const char *name, char **arguments) {
    pippin_error err = {{0}};
    pippin_cli cli = {.arguments = arguments, .err = &err};
    for (size_t i = 0; i < PIPPIN_COUNT(commands); i++)
        if (!strcmp(name, commands[i].name)) cli.command = &commands[i];
    if (!cli.command) pippin_cli_wrong_usage(&cli, "unknown command '%s'", name);

    pippin_status status = cli.command->action(&cli);
    if (status == PIPPIN_OK && (fflush(stdout) || ferror(stdout)))
        status = pippin_cli_fail_errno(&cli, "standard output");
    pippin_arena_free(&cli.arena);
    if (status == PIPPIN_OK) return PIPPIN_EXIT_DONE;
    pippin_cli_note("%s", err.message);
    return PIPPIN_EXIT_FAILED;
}

int main(int argc, char **argv) {
    pippin_screen_guard();
    if (argc < 2) {
        print_help(stderr);
        return PIPPIN_EXIT_USAGE;
    }
    if (!strcmp(argv[1], "help") && argc > 2) return run_command(argv[2], (char *[]){"--help", NULL});
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        print_help(stdout);
    else if (!strcmp(argv[1], "--version"))
        printf("pippin %s\n", pippin_version());
    else
        return run_command(argv[1], argv + 2);
    return PIPPIN_EXIT_DONE;
}
