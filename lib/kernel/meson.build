engine_sources += files('proc_path.c')
