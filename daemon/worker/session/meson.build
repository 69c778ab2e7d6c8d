session_sources = files(
  'describe.c',
  'open.c',
  'registry.c',
  'restore.c',
  'serialize.c',
  'session.c',
  'maintenance.c',
  'fdstore.c',
)
