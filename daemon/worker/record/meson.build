sampling_sources = files(
  'export.c',
  'kind.c',
  'request.c',
  'spe.c',
  'summary.c',
  'tally.c',
)
