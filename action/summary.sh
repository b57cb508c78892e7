#!/bin/bash
# Adds the job's counts to its summary. setup.sh leaves this script beside the launch counter's file, whose
# format is in options/src/launch_counter.rs.
set -eu
counter_file=$(dirname "$0")/launch_counter
reasons_shown=20

if [ ! -s "$counter_file" ]; then
    echo "understudy: cannot count kernels: the job removed $counter_file" >&2
    exit
fi
launched=$(od -An -tu8 -N8 "$counter_file" | tr -d ' ')
refused=$(tail -c +9 "$counter_file" | tr -cd '\0' | wc -c)
{
    printf '### Understudy\n\n| Kernels launched | Refused |\n|---|---|\n| %s | %s |\n\n' "$launched" "$refused"
    if [ "$launched" = 0 ]; then
        printf 'No kernel ran. Were the GPU tests skipped, or run on the CPU instead?\n\n'
    fi
    # A reason quotes the program. On one line of an indented block, it cannot be taken for Markdown or HTML.
    tail -c +9 "$counter_file" | tr '\001-\037\177' ' ' | tr '\0' '\n' | sort -u | sed -n "1,${reasons_shown}s/^/    /p"
} >> "$GITHUB_STEP_SUMMARY"
