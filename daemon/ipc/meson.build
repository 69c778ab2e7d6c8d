libseccomp = dependency('libseccomp', version: '>= 2.5.1')
libsystemd = dependency('libsystemd', version: '>= 247')

# Each executable takes from the archive only what it calls.
ipc = declare_dependency(
  link_with: static_library(
    'ipc',
    files(
      'client_creds.c',
      'fdpass.c',
      'log.c',
      'privileges.c',
      'sandbox.c',
      'symbolizer_protocol.c',
    ),
    dependencies: [kernel, libseccomp, libsystemd.partial_dependency(compile_args: true)],
  ),
  dependencies: [kernel, libseccomp],
)
