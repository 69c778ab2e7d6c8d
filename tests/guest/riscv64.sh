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
