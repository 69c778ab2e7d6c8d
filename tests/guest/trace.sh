# shellcheck shell=dash
# kperfctl trace, whose system call numbers, instructions and registers differ on each architecture.

test_trace_names_system_calls_and_counts_their_errors() {
    olga kperfctl trace --syscalls -o calls.csv -- calls failures 7 signals 3 children 2
    for row in fchdir:7:7 kill:3:0 rt_sigreturn:3:0 wait4:2:0 execve:1:0; do
        name=${row%%:*}
        expect "$name" "$name:$(cells calls.csv count name="$name"):$(cells calls.csv errors name="$name")" "$row"
    done
    expect unpaired "$(cells calls.csv unpaired | sum)" 0
    for name in kill rt_sigreturn; do
        olga kperfctl trace --syscalls=$name -o calls.csv -- calls signals 3
        expect "$name alone" "$(cells calls.csv count) $(cells calls.csv unpaired)" "3 0"
    done
}

test_trace_gives_known_sleeps_back() {
    olga kperfctl trace --syscalls=clock_nanosleep --function nap -o calls.csv -- calls naps 5
    for name in clock_nanosleep nap; do
        expect count "$(cells calls.csv count name=$name) $(cells calls.csv unpaired name=$name)" "5 0"
        expect_between "$name, median" "$(cells calls.csv p50Ns name=$name)" 59700000 80000000
        expect_between "$name, longest" "$(cells calls.csv maxNs name=$name)" 100000000 130000000
    done
}

test_trace_pairs_recursion_tail_calls_and_longjmp() {
    olga kperfctl trace --function recurse --function 'tail_to_*' --function count_down \
        --function maybe_jump -o calls.csv -- calls recurse 4 tails 10 loops 3 jumps 2
    for row in recurse:4:0 tail_to_nap:1:0 tail_to_library:1:0 count_down:3:0 maybe_jump:2:2; do
        name=${row%%:*}
        expect "$name" "$name:$(cells calls.csv count name="$name"):$(cells calls.csv unpaired name="$name")" "$row"
    done
}

test_trace_follows_later_tasks_and_usdt_sites() {
    olga kperfctl trace --function tick --usdt 'calls:*' -o calls.csv -- \
        calls threads 2 children 2 sites 3 seccomp 5
    for row in tick:45 calls:work:3 calls:guarded:3; do
        expect "$row" "$(cells calls.csv count name="${row%:*}")" "${row##*:}"
    done
    olga kperfctl stat -e uprobe:tick -o counts.csv -- calls ticks 100 threads 2
    expect hits "$(cells counts.csv value)" 120
}

test_trace_stacks_reach_main() {
    olga kperfctl trace --function nap --slower-than 1ms -g -o calls.json -- calls naps 1
    expect_text calls.json '"stack": *\["nap", *"step_naps", *"main"'
}

test_trace_keeps_its_probes_or_says_that_it_may_not() {
    olga kperfctl trace --function tick -o calls.csv -- calls turns 20
    expect "in the first process" "$(cells calls.csv count)" 600
    olga kperfctl trace --function tick -o calls.json -- calls fork 0 turns 20
    expect_text calls.json '"probesMayMiss"|"count": *600,'
    echo "seen: $(uname -r): $(grep -oE '"probesMayMiss"|"tick", *"count": *[0-9]+' calls.json | xargs)"
}
