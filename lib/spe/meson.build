engine_sources += files('clock.c', 'decoder.c')
