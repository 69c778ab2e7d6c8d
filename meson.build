project(
  'kperfd',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.56.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DKPERF_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion',
  '-Wshadow',
  '-Wformat=2',
  '-Wno-format-nonliteral',
  '-Wno-unused-parameter',
  '-Wmissing-prototypes',
  '-Wvla',
  language: 'c',
)

# gcc 10 takes a designated initializer that holds a compound literal for an incomplete one.
if cc.get_id() == 'gcc' and cc.version().version_compare('< 11')
  add_project_arguments('-Wno-missing-field-initializers', language: 'c')
endif

lto = get_option('b_lto') or ' '.join(get_option('c_args')).contains('-flto')
root_include = include_directories('.', 'lib/include')
libexec_dir = get_option('prefix') / get_option('libexecdir') / 'kperfd'
threads = dependency('threads')

subdir('lib')
subdir('proto')
subdir('client')
subdir('daemon')
subdir('systemd')
subdir('docs')
if get_option('tests')
  subdir('tests')
endif
