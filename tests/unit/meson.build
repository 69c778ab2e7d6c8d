check = dependency('check')

# Each suite is NAME.c, with the sources and dependencies that it needs besides.
unit_suites = {
  'base': {},
  'policy': {'sources': policy_sources, 'dependencies': [inih]},
  'sandbox': {'sources': sandbox_sources, 'dependencies': [libseccomp]},
}

foreach name, extra : unit_suites
  program = executable(
    'test-' + name,
    [name + '.c', 'main.c'] + extra.get('sources', []),
    dependencies: [check, base] + extra.get('dependencies', []),
  )
  test(name, program, suite: 'unit', timeout: 300)
endforeach
