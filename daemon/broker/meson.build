broker_sources = files(
  'main.c',
  'opener.c',
  'program.c',
  'socket.c',
)
