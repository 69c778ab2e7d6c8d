pkgconfig = import('pkgconfig')
prelink = find_program('prelink')

subdir('libkperf-client')
subdir('libkperf-pmu')
subdir('kperfctl')
subdir('exporter')
