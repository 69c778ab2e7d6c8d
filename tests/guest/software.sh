# shellcheck shell=dash disable=SC2154 # hold sets $pid
# The tests that need no PMU. Every guest runs them, and so do the containers of tests/distro.

test_page_faults_are_counted() {
    alice kperfctl stat -e page-faults -o counts.csv -- known pages 5000
    expect status "$(cells counts.csv status)" exact
    expect_between page-faults "$(cells counts.csv value)" 5000 5200
}

test_a_cpu_clock_profile_has_named_stacks_in_the_right_shares() {
    alice kperfctl record -e cpu-clock -F 1999 --call-graph dwarf -o profile.folded -- known spin 400
    expect_between samples "$(samples profile.folded)" 400 1600
    expect_between "heavy, %" "$(share profile.folded ';main;.*heavy_caller;heavy(;|$)')" 65 85
    expect_between "light, %" "$(share profile.folded ';main;.*light_caller;light(;|$)')" 15 35
}

test_kernel_frames_are_named_under_their_user_frames() {
    olga kperfctl record -e sched:sched_switch --call-graph dwarf -o profile.folded -- \
        known sleep 50 sleep 50 sleep 50
    expect_between "sleeps under main" \
        "$(grep ';main;.*;nap;.*;hrtimer_nanosleep' profile.folded | awk '{ print $NF }' | sum)" 3 6
}

test_a_tracepoint_counts_exactly_in_threads_born_later() {
    olga kperfctl stat -e syscalls:sys_enter_getppid -o counts.csv -- known --threads 3 getppid 1000
    expect calls "$(cells counts.csv value) $(cells counts.csv status)" "3000 exact"
}

test_every_hit_of_a_tracepoint_is_recorded_with_its_fields() {
    olga kperfctl record -e sched:sched_process_exec,syscalls:sys_enter_getppid -o hits.jsonl -- \
        sh -c 'known getppid 100; known getppid 200; :'
    expect calls "$(grep -c '"comm":"known".*:sys_enter_getppid"' hits.jsonl)" 300
    expect execs "$(grep -c '"filename": *"[a-z/]*/known"' hits.jsonl)" 2
}

test_running_processes_are_counted_exactly_by_thread() {
    hold known --wait getppid 700 pause 0
    id=$(olga kperfctl start -e syscalls:sys_enter_getppid --per thread -p "$pid")
    work
    olga kperfctl read "$id" --per thread -o counts.csv
    expect calls "$(cells counts.csv value tid="$pid") $(cells counts.csv status)" "700 exact"
}

test_threads_born_later_get_rows_that_add_up() {
    olga kperfctl stat -e syscalls:sys_enter_getppid --per thread -o counts.csv -- \
        known --threads 3 sleep 200 getppid 1000
    expect rows "$(cells counts.csv value | sort -n)" "0 1000 1000 1000"
}

test_a_session_finishes_only_when_the_last_descendant_has_exited() {
    # shellcheck disable=SC2016 # for the inner shell
    hold sh -c 'echo ready; read -r _; (sleep 0.5; known getppid 300; echo done) &'
    id=$(olga kperfctl start -e syscalls:sys_enter_getppid -p "$pid")
    work
    for _ in $(seq 100); do
        olga kperfctl read "$id" -o counts.json
        if grep -q '"state": *"finished"' counts.json; then break; fi
        sleep 0.1
    done
    expect_text counts.json '"value": *300,.*"state": *"finished"'
}

test_time_off_the_cpu_is_given_to_the_function_that_waited() {
    olga kperfctl record -e cpu-clock --off-cpu --call-graph dwarf -o profile.folded -- known sleep 300
    expect_between "blocked in nap, us" \
        "$(grep ';nap;.*\[blocked\]' profile.folded | awk '{ print $NF }' | sum)" 295000 600000
}
