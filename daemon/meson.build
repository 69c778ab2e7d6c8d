subdir('ipc')
subdir('broker')
subdir('opener')
subdir('worker')
subdir('symbolizer')

executable(
  'kperfd',
  broker_sources,
  c_args: '-DKPERF_LIBEXEC="@0@"'.format(libexec_dir),
  dependencies: [ipc, libsystemd, inih, cc.find_library('rt')],
  install: true,
  install_dir: get_option('sbindir'),
)
executable('kperfd-opener', opener_sources, dependencies: ipc, install: true, install_dir: libexec_dir)
executable(
  'kperfd-worker',
  worker_sources,
  dependencies: [ipc, engine, proto, libsystemd],
  install: true,
  install_dir: libexec_dir,
)
executable(
  'kperfd-symbolizer',
  'symbolizer/main.c',
  dependencies: symbolizer,
  install: true,
  install_dir: libexec_dir,
)
