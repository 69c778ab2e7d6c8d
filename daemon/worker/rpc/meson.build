rpc_sources = files(
  'connection.c',
  'forward.c',
  'list_sessions.c',
  'methods.c',
  'relay.c',
  'streams.c',
  'transport.c',
)
