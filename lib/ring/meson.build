engine_sources += files('crew.c', 'merge.c', 'ring.c')
