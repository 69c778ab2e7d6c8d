daemon_sources = []
daemon_dependencies = [engine, proto]

subdir('naming')
subdir('symbolizer')
subdir('policy')
