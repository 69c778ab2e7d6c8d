daemon_sources = []
daemon_dependencies = [engine, proto]

subdir('host')
subdir('naming')
subdir('symbolizer')
subdir('policy')
subdir('sampling')
