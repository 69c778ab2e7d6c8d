engine_sources += files(
  'debug_file.c',
  'demangle.c',
  'elf_file.c',
  'image.c',
  'jit_map.c',
  'kallsyms.c',
  'lines.c',
  'packed.c',
  'plt.c',
  'symtab.c',
)
engine_dependencies += [
  dependency('libelf'),
  dependency('libdw'),
  dependency('liblzma'),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
]
