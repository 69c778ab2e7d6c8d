# shellcheck shell=dash disable=SC2154 # hold sets $pid
# Python, Java and Go, each already running with its default flags.

# expect_split CALLERS HEAVY LIGHT COMMAND...
expect_split() {
    local callers="$1" heavy="$2" light="$3"
    shift 3
    hold "$@"
    id=$(alice kperfctl start -e cpu-clock -F 499 -g -p "$pid")
    work
    work
    alice kperfctl stop "$id"
    alice kperfctl read "$id" -o profile.folded -o profile.json
    expect_between "whole stacks, %" "$(tr '{,' '\n' <profile.json |
        awk -F: '/"stacks"/ { all = $2 } /"wholeStacks"/ { whole = $2 } END { print 100 * whole / all }')" 95 100
    grep -E "$callers;($heavy|$light)" profile.folded >split.folded
    # Two seconds of work, and the rest of a step that was under way.
    due=$(($(grep -o '"cpuNs":[0-9]*' profile.json | cut -d: -f2) * 499 / 1000000000))
    expect_between "samples in the split" "$(samples split.folded)" 800 $((due + 1))
    expect_between "heavy, %" "$(share split.folded "$heavy")" 71 79
}

test_a_running_python_has_its_functions_and_shares() {
    expect_split '<module>;main;repeat;split' 'heavy;burn' 'light;burn' python3.11 /tests/split.py
}

test_a_running_jvm_has_its_methods_and_shares() {
    expect_split 'Split.main;Split.repeat;Split.split' Split.heavy Split.light \
        /usr/lib/jvm/java-17-openjdk-arm64/bin/java -cp /tests Split
}

test_a_running_go_program_has_its_functions_and_shares() {
    expect_split 'main.main;main.split' 'main.heavy;main.burn' 'main.light;main.burn' go-split
}

test_the_newest_go_has_its_functions_and_shares() {
    expect_split 'main.main;main.split' 'main.heavy;main.burn' 'main.light;main.burn' newest-go-split
}

# The arm64 kernel follows no frame pointer to a lower address, which is where the goroutine is.
test_work_on_gos_system_stack_is_named_and_said_to_be_cut() {
    hold newest-go-split systemstack
    id=$(alice kperfctl start -e cpu-clock -F 499 -g -p "$pid")
    work
    alice kperfctl read "$id" -o profile.folded -o profile.json
    expect_between "on the system stack, %" "$(share profile.folded 'runtime.systemstack;runtime.callers')" 60 100
    expect_text profile.json 'cutStacks.*another stack.*arm64'
}
