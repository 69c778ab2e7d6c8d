counting_sources = files(
  'counting.c',
  'counts.c',
)
