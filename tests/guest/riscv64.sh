# shellcheck shell=dash
# The riscv64 guest's own tests. It has one CPU, and of its counters only cycles means anything.

test_software_and_hardware_events_count_together() {
    alice kperfctl stat -e cycles,page-faults -o counts.csv -- known pages 5000
    expect status "$(cells counts.csv status)" "exact exact"
    expect_between page-faults "$(cells counts.csv value event=page-faults)" 5000 5100
}

# Under QEMU this driver delivers four fifths of a frequency to anyone, so the rate is not checked.
test_sampling_defaults_to_cycles() {
    alice kperfctl record -o profile.csv -- loop 400
    expect event "$(cells profile.csv event function=heavy)" cycles:u
    expect_between "heavy, %" "$(cells profile.csv percent function=heavy)" 65 85
}

# A kernel that followed frame pointers here would fault under its own lock, and never come back.
test_a_bad_frame_pointer_at_an_event_under_a_lock_does_no_harm() {
    for event in sched:sched_switch context-switches kmem:mm_page_alloc; do
        for method in fp dwarf; do
            olga kperfctl record -e $event -c 1 --call-graph $method -o profile.folded -- bad-frame
            expect_between "$event under main, $method" "$(grep -c ';main;' profile.folded)" 1 100
        done
    done
}
