#include "options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELP_COLUMN = 28 };

static void print_options(const pippin_cli_option *option) {
    for (; option->name; option++) {
        int width = printf("  --%s %s", option->name, option->value ? option->value : "");
        if (width >= HELP_COLUMN) putchar('\n'), width = 0;
        printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
    }
}

static const pippin_cli_option *find_option(const pippin_cli_option *option, const char *name, size_t size) {
    for (; option->name; option++)
        if (strlen(option->name) == size && !memcmp(option->name, name, size)) return option;
    return NULL;
}

static int parse_choice(const pippin_cli *cli, const pippin_cli_option *option, const char *value) {
    int place = (int)option->min;
    for (const char *name = option->value; *name; place++) {
        size_t size = strcspn(name, "|");
        if (strlen(value) == size && !memcmp(name, value, size)) return place;
        name += size + (name[size] == '|');
    }
    pippin_cli_wrong_usage(cli, "--%s takes %s, not '%s'", option->name, option->value, value);
}

static void parse_number(const pippin_cli *cli, const pippin_cli_option *option, const char *value) {
    char *end;
    double number;
    errno = 0;
    if (option->size)
        number = (double)(*option->size = (size_t)strtoll(value, &end, 10)); /* A negative one is then too large. */
    else if (option->integer)
        number = (double)(*option->integer = strtoll(value, &end, 10));
    else
        number = *option->real = strtod(value, &end);
    if (errno || end == value || *end || !(number >= option->min && number <= option->max))
        pippin_cli_wrong_usage(cli, "--%s takes a %snumber from %.10g to %.10g, not '%s'", option->name,
                               option->real ? "" : "whole ", option->min, option->max, value);
}

static void append(pippin_cli *cli, pippin_cli_list *list, const char *item) {
    if (!list->items) { /* No list can outgrow the command line. */
        size_t capacity = 0;
        while (cli->arguments[capacity]) capacity++;
        list->items = pippin_cli_need(pippin_arena_new(&cli->arena, const char *, capacity));
    }
    list->items[list->count++] = item;
}

static void store(pippin_cli *cli, const pippin_cli_option *option, const char *value) {
    if (option->text)
        *option->text = value;
    else if (option->list)
        append(cli, option->list, value);
    else if (option->choice)
        *option->choice = parse_choice(cli, option, value);
    else
        parse_number(cli, option, value);
}

/* "- a list item" and "-5 + 3?" are prompts; "-x" and "--x" are meant as options. */
static bool is_option(const char *argument) {
    return argument[0] == '-' && argument[1] && strcspn(argument, " \n") >= strcspn(argument, "=");
}

pippin_cli_list pippin_cli_parse(pippin_cli *cli, const pippin_cli_option *options, size_t min_operands,
                                 size_t max_operands) {
    bool help = false, only_operands = false;
    const pippin_cli_option common[] = {
        {"json", NULL, "Print the result as JSON", .flag = &cli->json},
        {"help", NULL, "Print this help", .flag = &help},
        {0},
    };
    pippin_cli_list operands = {0};
    for (char **next = cli->arguments; *next && !help;) {
        const char *argument = *next++;
        if (only_operands || !is_option(argument)) {
            append(cli, &operands, argument);
            continue;
        }
        if (!strcmp(argument, "--")) {
            only_operands = true;
            continue;
        }
        if (!strcmp(argument, "-h")) argument = "--help";
        size_t end = strcspn(argument, "=");
        const pippin_cli_option *option = NULL;
        if (argument[1] == '-') option = find_option(options, argument + 2, end - 2);
        if (argument[1] == '-' && !option) option = find_option(common, argument + 2, end - 2);
        if (!option) pippin_cli_wrong_usage(cli, "unknown option '%.*s'", (int)end, argument);
        if (option->flag && argument[end]) pippin_cli_wrong_usage(cli, "--%s takes no value", option->name);
        if (option->flag)
            *option->flag = true;
        else if (argument[end] || *next)
            store(cli, option, argument[end] ? argument + end + 1 : *next++);
        else
            pippin_cli_wrong_usage(cli, "--%s needs a value: %s", option->name, option->value);
    }
    if (help) {
        printf("%s.\n\nUsage: pippin %s %s\n\nOptions:\n", cli->command->summary, cli->command->name,
               cli->command->operands);
        print_options(options);
        print_options(common);
        exit(PIPPIN_EXIT_DONE);
    }
    if (operands.count < min_operands) pippin_cli_wrong_usage(cli, "an argument is missing");
    if (operands.count > max_operands)
        pippin_cli_wrong_usage(cli, "unexpected argument '%s'", operands.items[max_operands]);
    pippin_transcoder trial;
    if (pippin_transcoder_open(&trial, (pippin_encoding){.name = cli->encoding}, cli->err) != PIPPIN_OK)
        pippin_cli_wrong_usage(cli, "--encoding: %s", cli->err->message);
    pippin_transcoder_close(&trial);
    return operands;
}
