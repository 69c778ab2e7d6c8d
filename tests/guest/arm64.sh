# shellcheck shell=dash disable=SC2154 # hold sets $pid and $address
# The arm64 guest's own tests. Its PMU has six counters and one for cycles. CPUs 0-1 are socket and
# node 0, and CPUs 2-3 socket and node 1.

# expect_all_near LINES EXPECTED PERCENT
expect_all_near() {
    expect_near lowest "$(echo "$1" | sort -n | head -n 1)" "$2" "$3"
    expect_near highest "$(echo "$1" | sort -n | tail -n 1)" "$2" "$3"
}

# repeat TIMES EVENT: a list of events.
repeat() {
    yes "$2" | head -n "$1" | paste -sd,
}

test_every_spelling_counts_a_known_loop_within_1_percent() {
    alice kperfctl stat -o counts.csv \
        -e instructions,r8,armv8_pmuv3/inst_retired/,armv8_pmuv3/event=8/,INST_RETIRED -- loop 200
    expect status "$(cells counts.csv status)" "exact exact exact exact exact"
    expect_all_near "$(cells counts.csv value)" 200000000 1
}

test_sampling_defaults_to_cycles_at_999_hz() {
    alice kperfctl record -o profile.csv -- loop 400
    expect event "$(cells profile.csv event function=heavy)" cycles:u
    expect_near samples "$(cells profile.csv samples | sum)" 800 10
}

# number FILE KEY: a member of a JSON report.
number() {
    grep -o "\"$2\": *[0-9]*" "$1" | sed 's/.*: *//'
}

# expect_coverage FILE LOWEST HIGHEST: the percentage of the CPU time that was sampled.
expect_coverage() {
    expect_between "coverage in $1" $((100 * $(number "$1" sampledNs) / $(number "$1" cpuNs))) "$2" "$3"
}

test_coverage_of_cycles_agrees_with_getrusage() {
    for rate in "-F 999" "-c 1000003"; do
        # shellcheck disable=SC2086 # a flag and its value
        alice kperfctl record $rate -o whole.json -- loads steady 500 >usage
        expect_near "CPU time" "$(number whole.json cpuNs)" "$(tr ' ' '\n' <usage | sum)" 5
        expect_coverage whole.json 95 100
        expect warnings "$(grep -c undersampled whole.json)" 0
    done
    alice kperfctl record -o kernel.json -- loads kernel 300
    expect_text kernel.json 'undersampled.*spent in the kernel'
}

test_coverage_shows_a_multiplexed_sampling_event() {
    alice kperfctl record -e "$(repeat 12 instructions)" -c 1000003 -o shared.json -- loop 300
    expect_coverage shared.json 35 65
    expect_text shared.json 'undersampled.*it was multiplexed'
    alice kperfctl record -e "cpu-clock,$(repeat 12 instructions)" -o second.json -- loop 300
    expect_text second.json 'undersampled.*it was multiplexed'
}

# Events on a whole CPU are scheduled before any task's.
test_coverage_shows_a_sampling_event_that_never_gets_a_counter() {
    olga kperfctl start -a -e "{$(repeat 6 instructions)}"
    alice kperfctl record -e instructions -o starved.json -- loop 200
    expect_coverage starved.json 0 0
    expect_text starved.json 'undersampled.*never scheduled. Sample cpu-clock'
    alice kperfctl record -e cpu-clock -o clock.json -- loop 200
    expect_coverage clock.json 95 100
    expect warnings "$(grep -c undersampled clock.json)" 0
}

test_coverage_of_short_threads_is_whole_on_whole_cpus() {
    alice kperfctl record -c 2000003 -o inherited.json -- loads threads 500
    expect_text inherited.json 'undersampled.*short-lived tasks'
    olga kperfctl record -o cpus.json -- loads threads 1000
    expect_coverage cpus.json 93 100
}

# Each new counter begins with a burst of short periods, in the loader.
test_folded_agrees_with_the_table_on_a_short_command() {
    alice kperfctl record -o short.folded -o short.csv -- loop 10
    expect samples "$(samples short.folded)" "$(cells short.csv samples | sum)"
    percent=$(cells short.csv percent function=heavy)
    expect_between "the share of heavy" "$(share short.folded heavy)" $((${percent%.*} - 5)) $((${percent%.*} + 6))
}

test_the_exporters_profile_is_cpu_time_beside_a_pmu() {
    ip link set lo up
    hold known --wait spin 5000
    as-user 1000 1000 - kperfctl serve --profiles -p "$pid" --listen 19464 >served &
    exporter=$!
    while [ ! -s served ]; do sleep 0.01; done
    echo >&3
    wget -qO- 'http://127.0.0.1:19464/debug/pprof/profile?seconds=1' | gunzip | strings -n 3 >names
    kill $exporter "$pid"
    expect_text names nanoseconds
    expect cycles "$(grep -c cycles names)" 0
}

test_a_short_period_is_charged_and_a_lowered_limit_stops_nobody() {
    if alice kperfctl record -e "$(repeat 3 cycles)" -c 1000 -- true 2>refusal; then fail "allowed"; fi
    expect_text refusal sample-rate
    limit=/proc/sys/kernel/perf_event_max_sample_rate
    before=$(cat $limit)
    trap 'echo $before >$limit; echo 0 >/proc/sys/kernel/perf_cpu_time_max_percent' EXIT
    echo 25 >/proc/sys/kernel/perf_cpu_time_max_percent
    echo 2000 >$limit
    alice kperfctl record -e cpu-clock -F 4000 -o clamped.json -- loop 100
    expect_text clamped.json 'rateClamped.* at 2000 Hz, not 4000'
    expect_near samples "$(number clamped.json samples | head -n 1)" 400 10
}

test_guests_are_left_out_by_default_and_the_other_modifiers_open() {
    alice kperfctl events --encode cycles >encoded
    expect_text encoded 'excludes.* guest'
    alice kperfctl record -e cycles:P -o precise.csv -- loop 100
    expect_near samples "$(cells precise.csv samples | sum)" 200 10
    expect_near "the share of heavy" "$(cells precise.csv percent function=heavy | cut -d. -f1)" 75 10
    alice kperfctl stat -e "{$(repeat 8 instructions)}:W" -o weak.csv -- loop 400
    expect_all_near "$(cells weak.csv value)" 400000000 3
    olga kperfctl stat -e "instructions:uD,$(repeat 8 instructions:u)" -o pinned.csv -- loop 200
    expect status "$(cells pinned.csv status | uniq)" "exact scaled"
}

test_arm_and_kunpeng_vendor_names_encode() {
    alice kperfctl events --encode arm_n1::L2D_CACHE_REFILL:u >neoverse
    expect_text neoverse 'type 4 config 0x17 .* excludes kernel'
    alice kperfctl events --encode arm_kunpeng::br_mis_pred >kunpeng
    expect_text kunpeng 'type 4 config 0x10 '
}

test_an_event_that_the_pmu_lacks_leaves_the_others_counting() {
    alice kperfctl stat -e ref-cycles,instructions -o counts.csv -- loop 10
    expect status "$(cells counts.csv status)" "unsupported exact"
}

test_kernel_mode_needs_its_right() {
    if alice kperfctl stat -e instructions:k -- loop 1 2>refusal; then fail "alice was allowed"; fi
    expect_text refusal "right 'kernel'"
    olga kperfctl stat -e instructions:k,instructions:u -o counts.csv -- known getppid 100000
    expect_between kernel "$(cells counts.csv value event=instructions:k)" 10000000 100000000
    expect_between user "$(cells counts.csv value event=instructions:u)" 1000000 5000000
}

test_oversubscribed_counters_scale_to_within_2_percent() {
    alice kperfctl stat -e "$(repeat 12 instructions)" -o counts.csv -- loop 600
    expect status "$(cells counts.csv status | sort -u)" scaled
    expect rows "$(cells counts.csv status | wc -l)" 12
    expect_all_near "$(cells counts.csv value)" 600000000 2
    expect_between "highest raw" "$(cells counts.csv raw | sort -n | tail -n 1)" 1 400000000
}

test_twelve_sessions_on_one_target_are_all_exact() {
    hold loop --wait 200
    for i in $(seq 12); do
        alice kperfctl start --name "agent$i" -e instructions -p "$pid"
    done
    work
    for i in $(seq 12); do
        alice kperfctl read "agent$i" -o counts.csv
        expect "status of agent$i" "$(cells counts.csv status)" exact
        cells counts.csv value >>values
    done
    expect_all_near "$(cat values)" 200000000 1
}

# Here an instruction takes two cycles.
test_ipc_is_right_and_says_when_it_is_an_estimate() {
    alice kperfctl stat -M ipc,cpi -o exact.csv -- loop 200
    expect status "$(cells exact.csv status metric=ipc)" exact
    expect_between ipc "$(cells exact.csv value metric=ipc)" 0.499 0.501
    expect_between cpi "$(cells exact.csv value metric=cpi)" 1.996 2.004
    alice kperfctl stat -e "$(repeat 12 instructions)" -M ipc -o scaled.csv -- loop 400
    expect status "$(cells scaled.csv status metric=ipc)" scaled
    expect_between "ipc of a multiplexed group" "$(cells scaled.csv value metric=ipc)" 0.499 0.501
    if alice kperfctl stat --topdown -- true 2>refusal; then fail "a Cortex-A76 has no top-down"; fi
    expect_text refusal 'no top-down formulas for this CPU .0x414fd0b1'
}

test_a_group_counts_together() {
    alice kperfctl stat -e '{cycles,instructions,page-faults}' -o counts.csv -- loop 100
    expect status "$(cells counts.csv status)" "exact exact exact"
    expect_near cycles "$(cells counts.csv value event=cycles:u)" 200000000 1
    expect_near instructions "$(cells counts.csv value event=instructions:u)" 100000000 1
}

test_a_group_that_can_never_be_scheduled_is_explained() {
    if alice kperfctl stat -e "{$(repeat 7 instructions)}" -- loop 1 2>refusal; then
        fail "seven events fitted six counters"
    fi
    expect_text refusal 'group.*counters'
}

work_on_both_sockets='taskset -c 1 loop 200; taskset -c 2 loop 400'

test_rows_by_socket_and_numa_node_are_right() {
    if alice kperfctl start -a -e cycles 2>refusal; then fail "alice was allowed"; fi
    expect_text refusal "right 'system-count'"
    id=$(olga kperfctl start -a -e instructions:u)
    sh -c "$work_on_both_sockets"
    olga kperfctl stop "$id"
    olga kperfctl read "$id" -o total.csv
    for key in socket numa; do
        olga kperfctl read "$id" --per $key -o $key.csv
        expect "$key rows" "$(cells $key.csv $key)" "0 1"
        expect_near "$key 0" "$(cells $key.csv value $key=0)" 200000000 2
        expect_near "$key 1" "$(cells $key.csv value $key=1)" 400000000 2
        expect "sum by $key" "$(cells $key.csv value | sum)" "$(cells total.csv value)"
    done
}

test_a_process_that_moves_between_cpus_is_scaled_only_if_multiplexed() {
    alice kperfctl stat -e instructions --per socket -o one.csv -- sh -c "$work_on_both_sockets"
    expect status "$(cells one.csv status)" "exact exact"
    expect_near "socket 1" "$(cells one.csv value socket=1)" 400000000 1
    alice kperfctl stat -e "$(repeat 12 instructions)" --per socket -o many.csv -- \
        sh -c "$work_on_both_sockets"
    expect status "$(cells many.csv status | sort -u)" scaled
    expect_all_near "$(cells many.csv value socket=1)" 400000000 2
}

# This kernel does not report an exiting thread's counts, so its first moments go to nobody.
test_processes_born_later_get_rows_that_add_up() {
    alice kperfctl stat -e instructions --per thread -o counts.csv -- sh -c 'loop 200; loop 200; :'
    expect_near total "$(cells counts.csv value | sum)" 400000000 1
    expect rows "$(cells counts.csv value comm=loop | wc -l)" 2
    expect_all_near "$(cells counts.csv value comm=loop)" 200000000 10
    for value in $(cells counts.csv value comm=loop partial=false); do
        expect_near "a whole row" "$value" 200000000 1
    done
}

test_samples_split_by_socket() {
    alice kperfctl record -e cycles -c 1000003 --per socket -o socket.csv -- \
        sh -c "$work_on_both_sockets"
    expect_near "socket 0" "$(cells socket.csv value socket=0)" 400 5
    expect_near "socket 1" "$(cells socket.csv value socket=1)" 800 5
}

# The daemon hears of a change a moment after it is made.
set_online() {
    echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
    sleep 2
}

test_a_cpu_that_returns_is_counted_again() {
    id=$(olga kperfctl start -a -e instructions:u)
    taskset -c 3 loop 100
    set_online 3 0
    olga kperfctl read "$id" --per cpu -o offline.csv
    expect_near "while offline" "$(cells offline.csv value cpu=3)" 100000000 2
    set_online 3 1
    taskset -c 3 loop 200
    olga kperfctl read "$id" --per cpu -o back.csv
    expect_near "once back" "$(cells back.csv value cpu=3)" 300000000 2
}

test_a_cpu_that_was_offline_at_the_start_joins_its_socket() {
    set_online 3 0
    id=$(olga kperfctl start -a -e instructions:u)
    set_online 3 1
    taskset -c 3 loop 200
    olga kperfctl read "$id" --per socket -o socket.csv
    expect_near "socket 1" "$(cells socket.csv value socket=1)" 200000000 2
}

test_a_cpu_that_returns_is_sampled_again() {
    id=$(olga kperfctl start -C 2-3 -e cycles:u -c 1000003)
    set_online 3 0
    set_online 3 1
    taskset -c 3 loop 200
    olga kperfctl read "$id" --per cpu -o cpu.csv
    expect_near samples "$(cells cpu.csv value cpu=3)" 400 5
}

# describe_pmu NAME FILE=TEXT...: shows the real PMU in sysfs under another description.
describe_pmu() {
    local folder=/sys/bus/event_source/devices/$1 file
    shift
    mkdir -p "$folder/events" "$folder/format"
    echo "$real_type" >"$folder/type"
    echo config:0-15 >"$folder/format/event"
    for file; do echo "${file#*=}" >"$folder/${file%%=*}"; done
}

hide_real_pmus() {
    real_type=$(cat /sys/bus/event_source/devices/armv8_pmuv3*/type)
    mount -t tmpfs none /sys/bus/event_source/devices
    trap 'umount /sys/bus/event_source/devices' EXIT
}

test_two_kinds_of_core_are_each_counted_once() {
    hide_real_pmus
    describe_pmu little cpus=0-1 events/inst_retired=event=0x0008
    describe_pmu big cpus=2-3 events/inst_retired=event=0x0008
    alice kperfctl stat -e instructions,big/inst_retired/ -o counts.csv -- \
        sh -c "$work_on_both_sockets"
    expect status "$(cells counts.csv status)" "exact exact"
    expect_near both "$(cells counts.csv value event=instructions:u)" 600000000 2
    expect_near big "$(cells counts.csv value event=big/inst_retired/u)" 400000000 2
}

test_cycles_on_two_kinds_of_core_are_slices_in_a_trace() {
    hide_real_pmus
    describe_pmu little cpus=0-1 events/cpu_cycles=event=0x0011
    describe_pmu big cpus=2-3 events/cpu_cycles=event=0x0011
    alice kperfctl record -o big.trace -- loop 50
    expect_text big.trace '"ph":"B"'
    expect instants "$(grep -c '"ph":"i"' big.trace)" 0
}

test_uncore_units_are_summed_over_their_cpumasks() {
    hide_real_pmus
    set -- events/work=event=8 events/work.scale=1e-6 events/work.unit=Mega
    describe_pmu unit_0 cpumask=1 "$@"
    describe_pmu unit_1 cpumask=2 "$@"
    olga kperfctl stat -a -e unit/work/u -o counts.csv -- \
        sh -c "$work_on_both_sockets; taskset -c 3 loop 100"
    expect unit "$(cells counts.csv unit) $(cells counts.csv scale)" "Mega 1e-06"
    expect_near "both units" "$(cells counts.csv value)" 600000000 2
}

test_a_cgroup_counts_its_own_instructions() {
    mkdir -p /sys/fs/cgroup/work
    id=$(olga kperfctl start -G work -e instructions:u)
    loop 50
    sh -c 'echo $$ >/sys/fs/cgroup/work/cgroup.procs; exec loop 100'
    olga kperfctl read "$id" -o counts.csv
    expect_near instructions "$(cells counts.csv value)" 100000000 1
}

test_rings_are_charged_to_no_memory_cgroup() {
    echo +memory >/sys/fs/cgroup/cgroup.subtree_control
    mkdir /sys/fs/cgroup/daemon
    trap 'for pid in $(cat /sys/fs/cgroup/daemon/cgroup.procs); do echo $pid >/sys/fs/cgroup/cgroup.procs; done' EXIT
    olga kperfctl sessions
    for pid in $(pidof kperfd kperfd-worker); do echo "$pid" >/sys/fs/cgroup/daemon/cgroup.procs; done
    olga kperfctl start -a -F 9 -m 32M
    expect_between "bytes charged, beside 128 MiB of rings" "$(cat /sys/fs/cgroup/daemon/memory.current)" 1 32000000
}

test_a_v1_cgroup_counts_its_own_instructions() {
    mkdir -p /tmp/v1
    mount -t cgroup -o perf_event none /tmp/v1
    mkdir /tmp/v1/old
    mkdir -p /sys/fs/cgroup/system.slice/web.service
    for target in "--unit web" "-G system.slice/web.service"; do
        # shellcheck disable=SC2086 # a flag and its value
        if olga kperfctl start $target 2>refusal; then fail "$target was found"; fi
        expect_text refusal 'v1.*cgroup_no_v1=perf_event'
    done
    olga kperfctl doctor >checks || true
    expect_text checks 'systemd units cannot'
    id=$(olga kperfctl start -G old -e instructions:u)
    loop 50
    sh -c 'echo $$ >/tmp/v1/old/cgroup.procs; exec loop 100'
    olga kperfctl read "$id" -o counts.csv
    expect_near instructions "$(cells counts.csv value)" 100000000 1
}

test_a_breakpoint_counts_exactly() {
    hold known --wait --threads 2 writes 500
    id=$(alice kperfctl start -e "mem:$address/8:w" -p "$pid")
    work
    alice kperfctl read "$id" -o counts.csv
    expect writes "$(cells counts.csv value)" 1000
}

# printed FILE WORD: what follows that word, in each line that begins with it.
printed() {
    sed -n "s/^$2 //p" "$1"
}

test_self_read_takes_a_system_call_unless_the_kernel_allows_more() {
    if alice self-read instructions 1 2>refusal; then fail "alice was allowed"; fi
    expect_text refusal "right 'self-read'"
    if alice kperfctl stat -e armv8_pmuv3/event=8,config1=2/ -- loop 1 2>refusal; then
        fail "alice was given the registers"
    fi
    expect_text refusal "right 'self-read'"
    olga self-read instructions:u 100 >out
    expect way "$(printed out way)" read
    expect_near instructions "$(printed out exact)" 100000000 1
}

# Sets $way to how a thread then reads. The sysctl came with Linux 5.17.
allow_user_access() {
    way="read"
    [ -e /proc/sys/kernel/perf_user_access ] || return 0
    way=registers
    echo 1 >/proc/sys/kernel/perf_user_access
    trap 'echo 0 >/proc/sys/kernel/perf_user_access' EXIT
}

# The counters have 32 bits, so the longer region takes the cycles past an overflow. QEMU's
# counters also advance while it runs another CPU, where the daemon's timers tick.
test_self_read_takes_the_registers() {
    allow_user_access
    olga self-read instructions:u,cycles:u 2200 >out
    expect ways "$(printed out way) $(printed out other-thread)" "$way read"
    expect_between instructions "$(printed out exact | head -n 1)" 2200000000 2210000000
    expect_between cycles "$(printed out exact | tail -n 1)" 4400000000 4420000000
    expect_near nanoseconds "$(printed out time)" 4400000000 2
    expect_between "an empty region's instructions" "$(printed out empty)" 1 400
    olga self-read instructions:u,page-faults 1 >out
    expect "way with a software event" "$(printed out way)" read
    self-read instructions:u 1 >out
    expect "root's way" "$(printed out way)" "$way"
}

test_self_read_says_when_it_shared_the_counters() {
    allow_user_access
    olga kperfctl stat -e "$(repeat 12 instructions)" -o counts.csv -- \
        self-read instructions:u 600 >out
    expect_near instructions "$(printed out scaled)" 600000000 3
}

test_a_libkperf_program_counts_cycles_and_instructions() {
    alice pmu-count >counts
    expect_near cycles "$(sed -n 's/^cycles[:u]* //p' counts)" 200000000 1
    expect_near instructions "$(sed -n 's/^instructions[:u]* //p' counts)" 100000000 1
}

# Whether the dynamic linker has a gap to unmap depends on where a library lands.
test_trace_counts_and_errors_equal_straces() {
    echo 0 >/proc/sys/kernel/randomize_va_space
    trap 'echo 2 >/proc/sys/kernel/randomize_va_space' EXIT
    set -- sh -c 'find /usr /missing -newer /init; calls failures 7 children 2 signals 3; :'
    olga strace -c -f -U name,calls,errors -o strace "$@" >/dev/null 2>&1
    olga kperfctl trace --syscalls -o calls.csv -- "$@" >/dev/null 2>&1
    awk '$2 ~ /^[0-9]+$/ && $1 != "total" { print $1 "," $2 "," $3 + 0 }' strace | sort >expected
    tail -n +2 calls.csv | tr -d '"' | cut -d, -f1-3 | sort >found
    expect_between "kinds of call" "$(wc -l <expected)" 15 100
    diff expected found
}
