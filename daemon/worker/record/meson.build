sampling_sources = files(
  'coverage.c',
  'export.c',
  'precision.c',
  'request.c',
  'sample_counts.c',
  'sampling.c',
  'spe.c',
  'stack_warnings.c',
  'summary.c',
  'trace.c',
)
