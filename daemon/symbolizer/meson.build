symbolizer_sources = files('cache.c', 'main.c', 'names.c', 'protocol.c', 'stacks.c', 'subject.c')
daemon_sources += symbolizer_sources
