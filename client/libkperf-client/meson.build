client_include = [include_directories('include'), include_directories('../../lib/include')]
client_symbols = files('libkperf-client.sym')
zlib = dependency('zlib')
file_format_source = files('file_format.c')
client_objects = static_library(
  'client-objects',
  files('client.c', 'config.c', 'error.c', 'connection.c', 'perf_page.c', 'reader.c', 'result.c', 'self.c', 'session.c', 'watch.c'),
  file_format_source + files('file_reader.c'),
  include_directories: client_include,
  dependencies: [proto, zlib],
  pic: true,
)
client_shared = shared_library(
  'kperf-client',
  link_whole: client_objects,
  dependencies: [proto, zlib],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libkperf-client.sym',
  link_depends: client_symbols,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
client_static = custom_target(
  'libkperf-client.a',
  output: 'libkperf-client.a',
  input: [client_symbols, client_objects, proto_lib, batch_lib, base_lib],
  command: [prelink, '@OUTPUT@', '@INPUT@', '--', prelink_cc],
  install: true,
  install_dir: get_option('libdir'),
)
kperf_client = declare_dependency(link_with: client_shared, include_directories: client_include)
kperf_client_static = declare_dependency(
  link_with: client_static,
  include_directories: client_include,
  dependencies: [json_c, zlib],
)

install_headers('include/kperf/client.h', '../../lib/include/kperf/types.h', subdir: 'kperf')
pkgconfig.generate(
  name: 'kperf-client',
  description: 'Count and sample performance events through kperfd',
  libraries: ['-L${libdir}', '-lkperf-client'],
  requires_private: ['json-c', 'zlib'],
)
