engine_sources += files('format.c', 'tracefs.c')
engine_dependencies += dependency('libtraceevent', include_type: 'system')
