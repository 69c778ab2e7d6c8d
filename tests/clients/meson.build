# Programs that use the libraries, for the end-to-end tests.
executable(
  'library',
  ['library.c', 'scenario.c'],
  include_directories: root_include,
  dependencies: [kperf_client_static, threads],
)
foreach name : ['pmu', 'pmu-errors', 'pmu-local']
  executable(
    name,
    [name + '.c', 'scenario.c'],
    c_args: ['-g', '-fno-optimize-sibling-calls'],
    include_directories: root_include,
    dependencies: [kperf_pmu, threads, cc.find_library('dl')],
  )
endforeach
executable('pmu-count', 'pmu-count.c', dependencies: kperf_pmu)
executable(
  'self',
  ['self.c', 'scenario.c'],
  include_directories: root_include,
  dependencies: [kperf_client, kperf_pmu, threads],
  override_options: ['b_lto=false'],
)

if add_languages('cpp', native: false, required: false)
  executable('both', 'both.cc', cpp_args: '-Wpedantic', dependencies: [kperf_client, kperf_pmu])
endif
