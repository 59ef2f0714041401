# Completions for fish; see read-help.awk.
function quoted(text) { return "'" escape(text, "\\'", "\\") "'" }

END {
    for (c = 1; c <= commands; c++) {
        printf "complete -c pippin -n __fish_use_subcommand -f -a %s -d %s\n", name[c], quoted(summary[c])
        for (o = 1; o <= options[c]; o++) {
            argument = value[c, o] == "" ? "" : takes_path(c, o) ? " -r" : " -x"
            if (choices(c, o) != "") argument = argument " -a " quoted(choices(c, o))
            printf "complete -c pippin -n '__fish_seen_subcommand_from %s' -l %s%s -d %s\n",
                name[c], flag[c, o], argument, quoted(help[c, o])
        }
    }
}
