# shellcheck shell=dash disable=SC2154 # hold sets $pid
# The tests that both guests run. QEMU's clock and cycle counter both advance by 2 an instruction.

test_doctor_finds_the_pmu_at_paranoid_3() {
    expect perf_event_paranoid "$(cat /proc/sys/kernel/perf_event_paranoid)" 3
    alice kperfctl doctor >checks
    expect_text checks 'yes paranoid: perf_event_paranoid is 3'
    expect_text checks 'yes pmu: The PMU [a-z0-9_]+ counts and samples'
    expect_text checks 'yes kallsyms'
    expect_text checks 'yes cgroups'
    expect_text checks 'no spe'
    expect_text checks 'no branch-stacks'
}

test_the_catalogue_says_what_this_pmu_can_count() {
    alice kperfctl events hardware >listing
    expect_text listing ' cycles hardware yes '
    expect_text listing ' ref-cycles hardware no '
}

test_cycles_of_a_known_loop_are_within_1_percent() {
    alice kperfctl stat -e cycles -o counts.csv -- loop 200
    expect status "$(cells counts.csv status event=cycles:u)" exact
    expect_near cycles "$(cells counts.csv value)" 400000000 1
}

test_a_cycles_profile_has_the_right_shares() {
    alice kperfctl record -e cycles -c 330007 -o profile.folded -- loop 200
    expect_near samples "$(samples profile.folded)" $((400000000 / 330007)) 3
    expect_between "heavy, %" "$(share profile.folded ';heavy$')" 72 78
    expect_between "light, %" "$(share profile.folded ';light$')" 22 28
}

test_code_without_frame_pointers_unwinds_to_main() {
    hold nest 400
    id=$(alice kperfctl start -e cycles -c 330007 --call-graph dwarf -p "$pid")
    work
    alice kperfctl stop "$id"
    alice kperfctl read "$id" -o profile.folded
    expect_between samples "$(samples profile.folded)" 500 5000
    expect_between "under main, %" "$(share profile.folded ';main(;|$)')" 99 100
    expect_between "in a signal handler, %" "$(share profile.folded ';main;.*;on_signal;')" 5 50
    expect_between "called back by libc, %" "$(share profile.folded ';work;.*;compare')" 5 90
}

# Only a guest has a clock that a test may set. No client is connected while it changes.
test_samples_keep_their_wall_clock_times_when_the_clock_is_set() {
    date -u -s '2030-01-01 02:00:00'
    hold known --wait pages 300 pause 0 pages 500 pause 0 pages 700
    id=$(alice kperfctl start -e page-faults -c 1 -m 4M -p "$pid")
    work
    for hour in 05 01; do
        date -u -s "2030-01-01 $hour:00:00"
        sleep 0.5
        work
    done
    alice kperfctl read "$id" -o all.kperf
    for pair in 02:300 05:500 01:700; do
        alice kperfctl report all.kperf --since "${pair%:*}:00Z" --until "${pair%:*}:30Z" -o top.csv
        expect "faults at ${pair%:*}" "$(cells top.csv samples function=touch_pages)" "${pair#*:}"
    done
}
