sampling_sources = files(
  'coverage.c',
  'export.c',
  'request.c',
  'sample_counts.c',
  'sampling.c',
  'spe.c',
  'stack_warnings.c',
  'summary.c',
)
