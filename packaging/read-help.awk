# Reads the output of --version, --help and each command's --help, for one of the writers beside this file.
# Command c, from 1 to `commands`, has name[c], summary[c] and operands[c]. Its option o, from 1 to options[c], has
# flag[c, o], value[c, o] and help[c, o].
BEGIN { HELP_COLUMN = 28 } # As in cli/options.c.

function trim(text) {
    gsub(/^ +| +$/, "", text)
    return text
}

# Puts `prefix` before each of `characters`. Implementations of gsub disagree about backslashes.
function escape(text, characters, prefix,    i, c, out) {
    for (i = 1; i <= length(text); i++) {
        c = substr(text, i, 1)
        out = out (index(characters, c) ? prefix : "") c
    }
    return out
}

# The words that an option takes, with spaces between them. Upper-case names stand for the user's own text.
function choices(c, o,    count, words, i, out) {
    count = split(value[c, o], words, "|")
    for (i = 1; i <= count; i++)
        if (words[i] ~ /^[a-z0-9]/) out = out " " words[i]
    return trim(out)
}

function takes_path(c, o) { return value[c, o] ~ /FILE|PATH|DIR|FOLDER|MODEL|DRAFTER/ }

function take_option(line,    o) {
    o = options[current]
    flag[current, o] = substr(line, 5)
    sub(/ .*/, "", flag[current, o])
    value[current, o] = trim(substr(line, 5 + length(flag[current, o])))
}

NR == 1 { version = $2; next }
NR == 2 { purpose = $0; next }
/^Usage: pippin [a-z]/ {
    current = number[$3]
    operands[current] = trim(substr($0, length("Usage: pippin " $3) + 1))
}
!current && /^  [a-z]/ {
    number[$1] = ++commands
    name[commands] = $1
    summary[commands] = trim(substr($0, length($1) + 3))
}
current && /^  --/ {
    options[current]++
    last_line = $0
    take_option(substr($0, 1, HELP_COLUMN))
    help[current, options[current]] = substr($0, HELP_COLUMN + 1)
}
# A long option has its help on the next line.
current && /^    / {
    take_option(last_line)
    help[current, options[current]] = trim($0)
}
