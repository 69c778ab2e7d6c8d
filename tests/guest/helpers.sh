# shellcheck shell=dash
# What the tests in the guests and in tests/distro's containers are written with. They run under
# busybox, with set -e, in an empty folder.

export KPERF_SOCKET=/run/kperfd.sock

# Neither may call perf_event_open. alice has the right `own`; olga, an operator, has more.
alice() { as-user 1000 1000 - "$@"; }
olga() { as-user 1001 1001 - "$@"; }

fail() {
    echo "$*" >&2
    exit 1
}

start_daemon() {
    printf '%s\n' root:x:0:0::/:/bin/sh olga:x:1001:1001::/:/bin/sh >/etc/passwd
    printf '%s\n' '[default]' 'allow = own' \
        '[user olga]' 'allow = kernel, system-count, system-sample, tracepoints, self-read, probes' \
        >/etc/kperfd.conf
    kperfd --socket $KPERF_SOCKET >/run/kperfd.log 2>&1 &
    daemon=$!
    while [ ! -S $KPERF_SOCKET ] && kill -0 $daemon; do sleep 0.01; done
}

stop_daemon() {
    kill "$daemon" && wait "$daemon"
}

close_sessions() {
    local id
    for id in $(kperfctl sessions --format json | grep -o '"id": *"[^"]*' | sed 's/.*"//'); do
        kperfctl close "$id"
    done
}

# run_tests PATTERN TEARDOWN FILE...: starts the daemon, and runs the files' test_ functions whose
# names match. The command TEARDOWN follows each, to undo what one that failed has left behind.
run_tests() {
    local pattern="$1" teardown="$2" file tests name status
    shift 2
    # shellcheck source=/dev/null
    for file; do . "./$file"; done
    tests=$(sed -n 's/^test_\(.*\)() {$/\1/p' "$@" | grep -E "$pattern")

    start_daemon
    for name in $tests; do
        mkdir -m 1777 "/tmp/$name"
        # Not in an `if`, where set -e would have no effect.
        (
            set -e
            cd "/tmp/$name"
            "test_$name"
        ) >/tmp/output 2>&1
        status=$?
        if [ $status = 0 ]; then
            echo "PASS $name"
            sed -n 's/^seen: /    /p' /tmp/output
        else
            echo "FAIL $name"
            tail -n 15 /tmp/output "/tmp/$name"/* /run/kperfd.log | sed 's/^/    /'
        fi
        close_sessions
        "$teardown"
    done
    if stop_daemon; then echo "PASS the_daemon_exits_cleanly"; else
        echo "FAIL the_daemon_exits_cleanly"
        sed 's/^/    /' /run/kperfd.log
    fi
    echo "END OF TESTS"
}

# hold COMMAND...: starts a workload as alice, and leaves it waiting with its pid in $pid.
hold() {
    mkfifo input output
    as-user 1000 1000 - "$@" <input >output &
    # shellcheck disable=SC2034 # for the tests
    pid=$!
    exec 3>input 4<output
    rm input output
    # shellcheck disable=SC2034
    read -r _ address <&4
}

# Lets the held workload do its work, and waits for that. It exits when the test ends.
work() {
    echo >&3
    read -r _ <&4
}

# cells FILE COLUMN [KEY=VALUE]...: a column of a CSV file, from the rows that have those values.
cells() {
    local file=$1 column=$2
    shift 2
    tr -d '"\r' <"$file" | awk -F, -v column="$column" -v keys="$*" '
        NR == 1 { for (i = 1; i <= NF; i++) at[$i] = i; next }
        {
            for (i = split(keys, pairs, "[ =]"); i > 0; i -= 2)
                if ($at[pairs[i - 1]] != pairs[i]) next
            print $at[column]
        }'
}

sum() {
    awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}

# share FILE REGEX: the percentage of a folded profile's samples whose stack matches.
share() {
    awk -v pattern="$2" '
        { all += $NF; count = $NF; sub(/ [0-9]+$/, ""); if ($0 ~ pattern) matching += count }
        END { if (all) printf "%.2f\n", 100 * matching / all }' "$1"
}

samples() {
    awk '{ print $NF }' "$1" | sum
}

# expect WHAT ACTUAL EXPECTED: lines count as words.
expect() {
    [ "$(echo "$2" | xargs)" = "$3" ] || fail "$1: expected '$3', got '$2'"
}

# expect_between WHAT ACTUAL LOWEST HIGHEST
expect_between() {
    awk -v actual="$2" -v low="$3" -v high="$4" \
        'BEGIN { exit !(actual ~ /^[0-9.]+$/ && actual + 0 >= low + 0 && actual + 0 <= high + 0) }' ||
        fail "$1: expected $3 to $4, got '$2'"
    echo "seen: $1: $2"
}

# expect_near WHAT ACTUAL EXPECTED PERCENT
expect_near() {
    expect_between "$1" "$2" $(($3 - $3 * $4 / 100)) $(($3 + $3 * $4 / 100))
}

# expect_text FILE REGEX
expect_text() {
    tr -s '\n ' ' ' <"$1" | grep -qE "$2" || fail "expected /$2/ in $1"
}
