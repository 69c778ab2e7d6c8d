engine_sources += files('cpus.c', 'topology.c')
