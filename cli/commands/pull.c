#include <stdio.h>

#include "commands/commands.h"
#include "model.h"
#include "options.h"

pippin_status pippin_command_pull(pippin_cli *cli) {
    pippin_hub_request request = {0};
    int want = PIPPIN_WANT_MODEL;
    bool prefer_local = false;
    const pippin_cli_option options[] = {
        PIPPIN_CLI_PACKAGE_OPTION(&request),
        PIPPIN_CLI_BASE_OPTION(&request),
        {"revision", "REVISION", "A branch, tag or commit, as after an @ (default: main)", .text = &request.revision},
        {"files", "package|release|checkpoint|tokenizer|all", "What to fetch (default: what `run` needs)",
         .choice = &want, .min = PIPPIN_WANT_PACKAGE},
        {"prefer-local", NULL, "Let a path that exists win, as in the other commands", .flag = &prefer_local},
        {0},
    };
    request.name = pippin_cli_parse(cli, options, 1, 1).items[0];
    request.want = want;
    if (request.package && want == PIPPIN_WANT_CHECKPOINT)
        pippin_cli_wrong_usage(cli, "--files checkpoint fetches no package, so it takes no --package");
    pippin_hub_result result;
    PIPPIN_TRY(prefer_local ? pippin_hub_locate(cli, &request, &result) : pippin_hub_pull(cli, &request, &result));
    if (!cli->json) {
        puts(result.folder);
        return PIPPIN_OK;
    }
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "folder", result.folder);
    pippin_json_put_string(&json, "path", result.path);
    pippin_json_put_string(&json, "tokenizer", result.tokenizer);
    pippin_json_put_string(&json, "base", result.base);
    pippin_json_put_string(&json, "repository", result.repository);
    pippin_json_put_string(&json, "commit", result.commit);
    pippin_json_end_object(&json);
    return pippin_cli_print_buffer(cli, &text);
}
