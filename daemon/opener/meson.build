opener_sources = files(
  'main.c',
)
