stat_sources = files(
  'shared_counters.c',
  'fork_tracker.c',
  'counter.c',
  'thread_counts.c',
  'tool_counts.c',
  'per_thread_backend.c',
  'open_plan.c',
  'count_table.c',
  'counts.c',
  'shared_backend.c',
)
