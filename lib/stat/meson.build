stat_sources = files(
  'bank.c',
  'births.c',
  'counter.c',
  'family.c',
  'plan.c',
  'count_table.c',
  'sheet.c',
  'stake.c',
)
