#!/bin/sh
# Usage: manual.sh PIPPIN FOLDER
# Writes the man page and the shell completions. They are made from the command's help, which it prints from the tables
# that it parses with, so they cannot differ from what it accepts.
set -eu
pippin=$1 folder=$2
here=$(dirname "$0")
mkdir -p "$folder"

{
    "$pippin" --version
    "$pippin" --help
    for command in $("$pippin" --help | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p'); do
        "$pippin" "$command" --help
    done
} >"$folder/help.txt"

write() {
    awk -f "$here/read-help.awk" -f "$here/$1.awk" "$folder/help.txt" >"$folder/$2.partial"
    mv "$folder/$2.partial" "$folder/$2"
}
write man pippin.1
write bash pippin.bash
write zsh _pippin
write fish pippin.fish
