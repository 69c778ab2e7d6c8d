subdir('formats/flamegraph')
subdir('metrics')

kperfctl_dependencies = [proto, kperf_client, zlib, dependency('ncursesw')]
kperfctl_dependencies += metrics_dependencies
# Without errno, sqrt is an instruction, and the linker drops libm from every start.
kperfctl_dependencies += declare_dependency(compile_args: '-fno-math-errno', dependencies: cc.find_library('m'))
# libdw is loaded only when it is needed.
kperfctl_dependencies += [demangle, cc.find_library('dl'), dependency('libdw').partial_dependency(compile_args: true)]

kperfctl_lib = static_library(
  'kperfctl',
  flamegraph_sources,
  file_format_source,
  binutils_source,
  metrics_sources,
  files(
    'annotate/annotation.c',
    'annotate/code.c',
    'annotate/listing.c',
    'cli/child.c',
    'cli/dispatch.c',
    'cli/flags.c',
    'cli/last_recording.c',
    'cli/options.c',
    'cli/outputs.c',
    'cli/perf_equivalents.c',
    'cli/progress.c',
    'cli/run.c',
    'cli/signals.c',
    'cli/user_processes.c',
    'diff/comparison.c',
    'diff/count_reports.c',
    'diff/profiles.c',
    'diff/writers.c',
    'formats/csv.c',
    'formats/folded.c',
    'formats/json.c',
    'formats/json_metrics.c',
    'formats/jsonl.c',
    'formats/kperf.c',
    'formats/perf.c',
    'formats/perf_stat.c',
    'formats/pprof.c',
    'formats/prometheus.c',
    'formats/report.c',
    'formats/script.c',
    'formats/text.c',
    'formats/text_callers.c',
    'formats/text_counts.c',
    'formats/text_hardware.c',
    'formats/text_metrics.c',
    'formats/trace.c',
    'output/date.c',
    'output/grid.c',
    'output/output.c',
    'output/rotation.c',
    'output/state_folder.c',
    'output/text.c',
    'profile/debug_files.c',
    'profile/filter.c',
    'profile/hardware_stats.c',
    'profile/profile.c',
    'profile/ranking.c',
    'profile/recordings.c',
    'profile/sample_split.c',
    'profile/stack_filter.c',
    'profile/time_window.c',
    'profile/totals.c',
    'profile/interval_counts.c',
    'profile/spread.c',
    'profile/tree.c',
    'top/screen.c',
    'top/top.c',
    'top/window.c',
    'verbs/annotate.c',
    'verbs/diff.c',
    'verbs/doctor.c',
    'verbs/events.c',
    'verbs/metrics.c',
    'verbs/report.c',
    'verbs/samples.c',
    'verbs/session.c',
    'verbs/sessions.c',
    'verbs/stat.c',
    'verbs/stat_repeat.c',
  ),
  dependencies: kperfctl_dependencies,
)
kperfctl_parts = declare_dependency(
  link_with: kperfctl_lib,
  dependencies: kperfctl_dependencies,
)

kperfctl = executable(
  'kperfctl',
  'main.c',
  c_args: '-DKPERF_LIBEXEC="@0@"'.format(libexec_dir),
  dependencies: kperfctl_parts,
  install: true,
)

subdir('data')
