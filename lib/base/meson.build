base_sources = files(
  'arena.c',
  'array.c',
  'buffer.c',
  'error.c',
  'file.c',
  'intern.c',
  'meter.c',
  'notes.c',
  'parse.c',
  'table.c',
  'thread.c',
)
