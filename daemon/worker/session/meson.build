session_sources = files(
  'describe.c',
  'open.c',
  'registry.c',
  'saved.c',
  'session.c',
  'upkeep.c',
  'vault.c',
)
