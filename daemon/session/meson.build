daemon_sources += files(
  'counting.c',
  'counts.c',
  'describe.c',
  'open.c',
  'registry.c',
  'saved.c',
  'session.c',
  'upkeep.c',
  'vault.c',
)
