symbolizer_dependencies = [
  ipc,
  dependency('libelf'),
  dependency('libdw'),
  dependency('liblzma'),
  cc.find_library('iberty'),
]
symbolizer_sources = files(
  'cache.c',
  'elf/debug_file.c',
  'elf/demangle.c',
  'elf/elf_file.c',
  'elf/image.c',
  'elf/kallsyms.c',
  'elf/lines.c',
  'elf/plt.c',
  'elf/symtab.c',
  'names.c',
  'request.c',
  'runtime/jit_map.c',
  'serve.c',
  'stacks.c',
  'unwind/expression.c',
  'unwind/rules.c',
  'unwind/unwind.c',
)
symbolizer = declare_dependency(
  link_with: static_library('symbolizer', symbolizer_sources, dependencies: symbolizer_dependencies),
  dependencies: symbolizer_dependencies,
)
