daemon_sources = files(
  'access.c',
  'call.c',
  'connection.c',
  'fairness.c',
  'fdpass.c',
  'job.c',
  'listener.c',
  'log.c',
  'main.c',
  'methods.c',
  'peer.c',
  'privileges.c',
  'server.c',
  'stray_fds.c',
  'streams.c',
  'user.c',
)
daemon_dependencies = [engine, proto, dependency('libsystemd', version: '>= 247')]

subdir('host')
subdir('naming')
subdir('opener')
subdir('policy')
subdir('sampling')
subdir('session')
subdir('symbolizer')

kperfd = executable(
  'kperfd',
  daemon_sources,
  dependencies: daemon_dependencies,
  install: true,
  install_dir: get_option('sbindir'),
)
