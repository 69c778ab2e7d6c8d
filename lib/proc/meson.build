proc_sources = files(
  'cpu_times.c',
  'cpus.c',
  'proc.c',
  'proc_path.c',
  'topology.c',
)
