target_sources = files(
  'attachment.c',
  'census.c',
  'cgroup.c',
  'liveness.c',
  'marks.c',
  'observer.c',
  'pedigree.c',
  'sentinel.c',
  'sideband.c',
  'site.c',
  'target.c',
  'threads.c',
)
