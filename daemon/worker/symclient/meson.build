symclient_sources = files(
  'dso.c',
  'file_ref.c',
  'hung_memory.c',
  'jit_file.c',
  'names.c',
  'probes.c',
  'process.c',
  'request.c',
  'send_file.c',
  'stacks.c',
  'symbolizer_client.c',
)
