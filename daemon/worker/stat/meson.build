counting_sources = files(
  'counting.c',
  'counts_pages.c',
  'self_read.c',
)
