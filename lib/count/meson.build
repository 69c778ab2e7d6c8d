engine_sources += files('rows.c')
