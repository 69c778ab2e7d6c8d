executable('paths', 'paths.c', c_args: frame_pointers)
executable('paths-no-fp', 'paths.c', c_args: ['-O2', '-fomit-frame-pointer', '-fno-optimize-sibling-calls'])
executable('probe', 'probe.c', include_directories: root_include, dependencies: [kperf_client, threads])
executable('timed', 'timed.c', include_directories: root_include)
# With LTO, the calls that --wrap would redirect are bound before the linker sees them.
if not lto
  executable('rings', ['rings.c', '../unit/main.c'], dependencies: [check, on_rig])
endif
