broker_sources = files(
  'kernel_features.c',
  'main.c',
  'opener.c',
  'program.c',
  'socket.c',
)
