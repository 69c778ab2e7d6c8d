engine_sources += files(
  'attachment.c',
  'census.c',
  'cgroup.c',
  'liveness.c',
  'marks.c',
  'observer.c',
  'proc.c',
  'sentinel.c',
  'sideband.c',
  'site.c',
  'target.c',
  'threads.c',
)
