# All but the sockets and the threads.
opener_request_sources = files(
  'attr.c',
  'events.c',
  'files.c',
  'grants.c',
  'handles.c',
  'memory.c',
  'pmus.c',
  'probes.c',
  'requests.c',
  'tracepoints.c',
  'walk.c',
)
opener_sources = opener_request_sources + files('main.c')
