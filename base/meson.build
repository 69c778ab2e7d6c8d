base_lib = static_library(
  'base',
  files(
    'arena.c',
    'array.c',
    'buffer.c',
    'error.c',
    'file.c',
    'intern.c',
    'meter.c',
    'notes.c',
    'parse.c',
    'table.c',
    'thread.c',
  ),
  include_directories: root_include,
  dependencies: threads,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
base = declare_dependency(link_with: base_lib, include_directories: root_include, dependencies: threads)
