proc_sources = files(
  'cpus.c',
  'proc.c',
  'proc_path.c',
  'topology.c',
)
