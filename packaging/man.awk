# The man page; see read-help.awk.
function roff(text) { return "\\&" escape(text, "\\-", "\\") }
function entry(term, text) { printf ".TP\n.B \"%s\"\n%s\n", roff(term), roff(text) }

END {
    printf ".TH PIPPIN 1 \"\" \"pippin %s\" \"User Commands\"\n", version
    sub(/^pippin /, "", purpose)
    sub(/\.$/, "", purpose)
    printf ".SH NAME\npippin \\- %s\n", purpose
    print ".SH SYNOPSIS"
    for (c = 1; c <= commands; c++)
        printf "%s.B pippin %s\n[OPTIONS] %s\n", (c > 1 ? ".br\n" : ""), name[c], roff(operands[c])
    print ".SH DESCRIPTION"
    print "MODEL is a package, a checkpoint folder, a folder that holds a package and its tokenizer,"
    print "or a Hugging Face name: owner/name[@revision]."
    print "Results go to standard output; progress and timings go to standard error."
    print ".SH COMMANDS"
    for (c = 1; c <= commands; c++) {
        printf ".SS \"pippin %s %s\"\n%s.\n", name[c], roff(operands[c]), roff(summary[c])
        for (o = 1; o <= options[c]; o++) entry(trim("--" flag[c, o] " " value[c, o]), help[c, o])
    }
    print ".SH ENVIRONMENT"
    entry("PIPPIN_CPU", "The highest level of kernels to use, such as scalar or avx2")
    entry("PIPPIN_CACHE_DIR, PIPPIN_CACHE_BYTES", "The folder and the size limit of the cache of packed weights")
    entry("HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE", "As for Hugging Face's own tools")
    print ".SH EXIT STATUS"
    entry("0", "Done")
    entry("1", "Failed, or a check was not met")
    entry("2", "Wrong usage")
}
