# Completions for bash; see read-help.awk. Where no word is offered, bash falls back to file names.
END {
    for (c = 1; c <= commands; c++) names = names " " name[c]
    print "_pippin() {"
    print "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words="
    print "    # bash splits --name=value into three words."
    print "    if [[ $current == = ]]; then"
    print "        current="
    print "    elif [[ $previous == = ]]; then"
    print "        previous=${COMP_WORDS[COMP_CWORD - 2]}"
    print "    fi"
    print "    case \"${COMP_WORDS[*]:1:COMP_CWORD > 1} $previous $current\" in"
    printf "    ' '* | 'help help '*) words='%s help --help --version' ;;\n", trim(names)
    for (c = 1; c <= commands; c++) {
        flags = ""
        for (o = 1; o <= options[c]; o++) {
            flags = flags " --" flag[c, o]
            if (choices(c, o) == "") continue
            printf "    '%s --%s '*) words='%s' ;;\n", name[c], flag[c, o], choices(c, o)
        }
        printf "    '%s '*' -'*) words='%s' ;;\n", name[c], trim(flags)
    }
    print "    esac"
    print "    # shellcheck disable=SC2207"
    print "    COMPREPLY=($(compgen -W \"$words\" -- \"$current\"))"
    print "}"
    print "complete -o default -F _pippin pippin"
}
