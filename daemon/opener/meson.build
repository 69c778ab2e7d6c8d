daemon_sources += files('channels.c', 'process.c')
