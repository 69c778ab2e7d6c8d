engine_sources += files('record.c')
