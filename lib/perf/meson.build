perf_sources = files(
  'arch_regs.c',
  'ordered_events.c',
  'record.c',
  'ring.c',
  'ring_set.c',
  'spe_clock.c',
  'spe_decoder.c',
)
