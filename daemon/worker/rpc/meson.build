rpc_sources = files(
  'connection.c',
  'fairness.c',
  'listener.c',
  'methods.c',
  'stray_fds.c',
  'streams.c',
  'transport.c',
)
