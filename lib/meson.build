subdir('base')
subdir('proc')
subdir('perf')
subdir('event')
subdir('profile')
subdir('target')
subdir('stat')
subdir('record')

base_lib = static_library(
  'base',
  base_sources,
  include_directories: root_include,
  dependencies: [threads, dependency('libxxhash', version: '>= 0.8.0').partial_dependency(compile_args: true)],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
base = declare_dependency(link_with: base_lib, include_directories: root_include, dependencies: threads)

# The encoding of samples on the wire, which clients link without the store.
batch_lib = static_library('batch', batch_sources, dependencies: base, gnu_symbol_visibility: 'hidden', pic: true)
batch = declare_dependency(link_with: batch_lib, dependencies: base)

libiberty = cc.find_library('iberty')
demangle_lib = static_library('demangle', 'profile/demangle.c', dependencies: base, gnu_symbol_visibility: 'hidden', pic: true)
demangle = declare_dependency(link_with: demangle_lib, dependencies: libiberty)

# /proc, sysfs and the kernel's perf ABI, with no other library.
kernel = declare_dependency(
  link_with: static_library('kernel', proc_sources + perf_sources, dependencies: base),
  dependencies: base,
)

# Its user provides lib/privileged.h, lib/target/client_creds.h and lib/record/resolver.h.
engine_dependencies = [
  batch,
  kernel,
  cc.find_library('pfm'),
  dependency('libtraceevent', version: '>= 1.1', include_type: 'system'),
]
engine = declare_dependency(
  link_with: static_library(
    'engine',
    event_sources + store_sources + target_sources + stat_sources + record_sources,
    dependencies: engine_dependencies,
  ),
  dependencies: engine_dependencies,
)
