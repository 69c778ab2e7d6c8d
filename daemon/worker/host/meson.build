host_sources = files(
  'checks.c',
  'describe.c',
  'encode.c',
  'events.c',
  'trial.c',
)
