executable('paths', 'paths.c', c_args: frame_pointers)
executable('paths-no-fp', 'paths.c', c_args: ['-O2', '-fomit-frame-pointer', '-fno-optimize-sibling-calls'])
executable('probe', 'probe.c', include_directories: root_include, dependencies: [kperf_client, threads])
executable('timed', 'timed.c', include_directories: root_include)
