# The second folder lets a program say #include "pmu.h", as kperf-pmu.pc does.
pmu_include = include_directories('include', 'include/kperf')
pmu_symbols = files('libkperf-pmu.sym')
pmu_dependencies = [batch, demangle, dependency('libdw'), dependency('libelf')]
pmu_objects = static_library(
  'pmu-objects',
  binutils_source,
  files(
    'attr.c',
    'catalog.c',
    'collect.c',
    'counts.c',
    'cpufreq.c',
    'data.c',
    'device.c',
    'device_chip.c',
    'device_pci.c',
    'disassembly.c',
    'dump.c',
    'fields.c',
    'module.c',
    'process.c',
    'registry.c',
    'resolver.c',
    'samples.c',
    'status.c',
    'symbol_list.c',
    'task.c',
    'trace_open.c',
    'trace_read.c',
    'user_access.c',
    'write.c',
  ),
  include_directories: [pmu_include, client_include],
  dependencies: pmu_dependencies,
  pic: true,
)
pmu_shared = shared_library(
  'kperf-pmu',
  'compat.c',
  include_directories: pmu_include,
  link_whole: pmu_objects,
  dependencies: [pmu_dependencies, kperf_client],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libkperf-pmu.sym',
  link_depends: pmu_symbols,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
custom_target(
  'libkperf-pmu.a',
  output: 'libkperf-pmu.a',
  input: [pmu_symbols, pmu_objects, batch_lib, demangle_lib, base_lib],
  command: [prelink, '@OUTPUT@', '@INPUT@', '--', prelink_cc],
  install: true,
  install_dir: get_option('libdir'),
)
kperf_pmu = declare_dependency(link_with: pmu_shared, include_directories: pmu_include)

install_headers('include/kperf/pcerrc.h', 'include/kperf/pmu.h', 'include/kperf/symbol.h', subdir: 'kperf')
pkgconfig.generate(
  name: 'kperf-pmu',
  description: 'The interface of libkperf, served by kperfd',
  libraries: ['-L${libdir}', '-lkperf-pmu'],
  libraries_private: ['-pthread', '-liberty'],
  requires_private: ['kperf-client', 'libdw', 'libelf'],
  subdirs: ['.', 'kperf'],
)
