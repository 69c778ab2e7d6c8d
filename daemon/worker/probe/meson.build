probe_sources = files('calls.c', 'events.c', 'search.c')
