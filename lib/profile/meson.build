profile_sources = files(
  'block_log.c',
  'compact.c',
  'row.c',
  'store.c',
  'table_entry.c',
)
