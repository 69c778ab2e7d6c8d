engine_sources += files('ring.c')
