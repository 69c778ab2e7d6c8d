# tests/fuzz/run makes the instrumented build. Elsewhere the targets are only there to be linted.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
examples = files('../unit/wire_examples.c')

# Each is NAME.c, with the sources and dependencies that it needs besides.
fuzz_targets = {
  'event': {'dependencies': [engine]},
  'jit': {'dependencies': [symbolizer]},
  'opener': {
    'dependencies': [
      ipc,
      declare_dependency(link_args: '-Wl,--wrap=syscall,--wrap=open,--wrap=open64,--wrap=may_access_task'),
    ],
    'sources': opener_request_sources,
  },
  'reply': {'dependencies': [proto], 'sources': examples},
  'request': {'dependencies': [proto]},
  'ring': {'dependencies': [engine]},
  'spe': {'dependencies': [engine]},
}

fuzz_programs = [executable('wire-seeds', 'wire-seeds.c', examples, dependencies: proto, build_by_default: false)]
foreach name, row : fuzz_targets
  fuzz_programs += build_target(
    'fuzz-' + name,
    [name + '.c'] + row.get('sources', []),
    target_type: fuzzing ? 'executable' : 'static_library',
    dependencies: row['dependencies'],
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endforeach
alias_target('fuzzers', fuzz_programs)
