profile_sources = files(
  'definition.c',
  'fold.c',
  'log.c',
  'row.c',
  'store.c',
)
