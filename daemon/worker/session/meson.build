# A session by itself, without the broker or the event loop.
session_core_sources = files('describe.c', 'open.c', 'serialize.c', 'session.c', 'times.c')
session_sources = session_core_sources + files('fdstore.c', 'maintenance.c', 'registry.c', 'restore.c')
