stat_sources = files(
  'bank.c',
  'births.c',
  'counter.c',
  'family.c',
  'plan.c',
  'rows.c',
  'sheet.c',
  'stake.c',
)
