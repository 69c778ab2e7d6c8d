sampling_sources = files(
  'export.c',
  'sampling.c',
  'request.c',
  'spe.c',
  'summary.c',
  'tally.c',
)
