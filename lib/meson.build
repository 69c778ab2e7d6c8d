# Each folder adds to these. The engine leaves lib/kernel/privileged.h and lib/sample/resolver.h
# for its user to provide.
engine_sources = []
engine_dependencies = [base]

subdir('kernel')
subdir('topology')
subdir('trace')
subdir('event')
subdir('target')
subdir('record')
subdir('ring')
subdir('spe')
subdir('store')
subdir('count')
subdir('sample')
subdir('symbols')
subdir('unwind')

engine_lib = static_library('engine', engine_sources, dependencies: engine_dependencies)
engine = declare_dependency(link_with: engine_lib, dependencies: engine_dependencies)
