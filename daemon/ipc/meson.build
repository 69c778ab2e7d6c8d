libcap = dependency('libcap')
libseccomp = dependency('libseccomp', version: '>= 2.5.1')
libsystemd = dependency('libsystemd', version: '>= 247')

# Each executable takes from the archive only what it calls.
ipc = declare_dependency(
  link_with: static_library(
    'ipc',
    files(
      'client_creds.c',
      'control.c',
      'fdpass.c',
      'privileges.c',
      'rights.c',
      'sandbox.c',
      'symbolizer_protocol.c',
    ),
    dependencies: [kernel, libcap, libseccomp],
  ),
  dependencies: [kernel, libcap, libseccomp],
)
