engine_sources += files(
  'breakpoint.c',
  'catalog.c',
  'generic.c',
  'list.c',
  'names.c',
  'nearest.c',
  'parse.c',
  'parser.c',
  'pmu.c',
  'spec.c',
  'sysfs.c',
  'tracepoint.c',
  'vendor.c',
)
engine_dependencies += cc.find_library('pfm')
