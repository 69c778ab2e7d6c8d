broker_sources = files(
  'main.c',
  'opener.c',
)
