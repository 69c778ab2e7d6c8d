rpc_sources = files(
  'call.c',
  'connection.c',
  'fairness.c',
  'listener.c',
  'methods.c',
  'stray_fds.c',
  'streams.c',
)
