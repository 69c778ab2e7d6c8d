base_sources = files(
  'arena.c',
  'array.c',
  'buffer.c',
  'error.c',
  'file.c',
  'intern.c',
  'quota.c',
  'warnings.c',
  'parse.c',
  'table.c',
  'thread.c',
)
