policy_sources = files(
  'load.c',
  'rules.c',
)
