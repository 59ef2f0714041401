# Completions for zsh; see read-help.awk.
function quoted(text) { return "'" escape(text, "'", "'\\'") "'" }

function argument(c, o,    action) {
    if (value[c, o] == "") return ""
    action = takes_path(c, o) ? "_files" : choices(c, o) != "" ? "(" choices(c, o) ")" : " "
    return ":" escape(value[c, o], ":", "\\") ":" action
}

END {
    print "#compdef pippin"
    print "if ((CURRENT == 2)); then"
    print "    local -a subcommands=("
    for (c = 1; c <= commands; c++) print "        " quoted(name[c] ":" summary[c])
    print "    )"
    print "    _describe command subcommands"
    print "    return"
    print "fi"
    print "shift words"
    print "((CURRENT--))"
    print "case $words[1] in"
    for (c = 1; c <= commands; c++) {
        printf "%s) _arguments -S \\\n", name[c]
        for (o = 1; o <= options[c]; o++) {
            option = "*--" flag[c, o] (value[c, o] == "" ? "" : "=")
            printf "    %s \\\n", quoted(option "[" escape(help[c, o], "[]\\", "\\") "]" argument(c, o))
        }
        print "    '*:file:_files' ;;"
    }
    print "esac"
}
