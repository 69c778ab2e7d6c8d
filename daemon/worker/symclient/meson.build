symclient_sources = files(
  'call.c',
  'jit_file.c',
  'link.c',
  'module.c',
  'namer.c',
  'names.c',
  'pin.c',
  'stacks.c',
  'supply.c',
)
