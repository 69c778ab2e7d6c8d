perf_sources = files(
  'crew.c',
  'machine.c',
  'merge.c',
  'record.c',
  'ring.c',
  'spe_clock.c',
  'spe_decoder.c',
)
