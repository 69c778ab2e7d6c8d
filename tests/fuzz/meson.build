# tests/fuzz/run makes the instrumented build. Elsewhere the targets are only there to be linted.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
examples = files('../unit/wire_examples.c')

# Each is NAME.c, with the sources and dependencies that it needs besides, and the calls that it wraps.
fuzz_targets = {
  'broker': {
    'dependencies': [ipc, libsystemd, inih, cc.find_library('rt')],
    'sources': broker_core_sources,
    'wraps': ['dprintf', 'kill', 'stale_probes_remove_soon', 'waitpid'],
  },
  'elf': {
    'dependencies': [symbolizer],
    'sources': ['mutate_in_place.c'],
    'wraps': ['elf_begin', 'elf_end', 'elf_memory'],
  },
  'event': {'dependencies': [engine]},
  'file': {'dependencies': [kperfctl_parts]},
  'jit': {'dependencies': [symbolizer]},
  'metrics': {'sources': metric_file_sources, 'dependencies': [base, kperf_client.partial_dependency(includes: true)] + metrics_dependencies},
  'opener': {
    'dependencies': [ipc],
    'sources': opener_request_sources,
    'wraps': ['may_access_task', 'open', 'open64', 'syscall'],
  },
  'reply': {'dependencies': [proto], 'sources': examples},
  'request': {'dependencies': [proto]},
  'ring': {'dependencies': [engine]},
  'runtime': {'dependencies': [symbolizer], 'sources': ['mutate_in_place.c']},
  'snapshot': {
    'dependencies': [saved_sessions, cc.find_library('rt')],
    'sources': ['mutate_in_place.c'] + store_sources,
  },
  'spe': {'dependencies': [engine]},
  'symclient': {
    'dependencies': [local_resolver],
    'wraps': ['broker_call', 'broker_tell', 'opener_find_jit_map', 'opener_find_path', 'symbolizer_process_begin'],
  },
}

fuzz_programs = [executable('wire-seeds', 'wire-seeds.c', examples, dependencies: proto, build_by_default: false)]
foreach name, row : fuzz_targets
  link_args = ['-fsanitize=fuzzer']
  foreach call : row.get('wraps', [])
    link_args += '-Wl,--wrap=' + call
  endforeach
  fuzz_programs += build_target(
    'fuzz-' + name,
    [name + '.c', 'cpu_limit.c'] + row.get('sources', []),
    target_type: fuzzing ? 'executable' : 'static_library',
    dependencies: row['dependencies'],
    link_args: link_args,
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', fuzz_programs)
