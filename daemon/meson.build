subdir('ipc')
subdir('broker')
subdir('worker')
subdir('symbolizer')

executable(
  'kperfd',
  broker_sources + worker_sources,
  dependencies: [ipc, engine, proto, libsystemd, inih, symbolizer],
  install: true,
  install_dir: get_option('sbindir'),
)
