symclient_sources = files(
  'call.c',
  'jit_file.c',
  'link.c',
  'dso.c',
  'symbolizer_client.c',
  'names.c',
  'pin.c',
  'stacks.c',
  'supply.c',
)
