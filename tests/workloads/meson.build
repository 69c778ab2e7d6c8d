# Programs to be measured. They are never sanitized, as that would change their known answers.
# A row may set 'sources' (else NAME.c), 'c_args' (else frame pointers), 'link_args',
# 'dependencies', 'pie' and 'type' ('shared_module' gives libNAME.so).
frame_pointers = ['-O2', '-fno-omit-frame-pointer', '-fno-optimize-sibling-calls']
frame_pointers += cc.get_supported_arguments('-mno-omit-leaf-frame-pointer')

workloads = {
  'calls': {'c_args': ['-O2', '-fasynchronous-unwind-tables']},
  'churn': {},
  'hotspots': {},
  'known': {},
  'loads': {},
  'secretive': {},
  'writer': {},
  'shapes': {'c_args': frame_pointers + ['-g']},
  'puppet': {},
  'awkward': {'c_args': ['-O2', '-fomit-frame-pointer', '-fasynchronous-unwind-tables']},
  'frames': {'c_args': ['-O2', '-fomit-frame-pointer', '-fasynchronous-unwind-tables']},
  'jit': {'c_args': frame_pointers + ['-fno-stack-protector']},
  'plugins': {'dependencies': [cc.find_library('dl')]},
  'spin-red': {'sources': ['spinner.c']},
  'spin-blue': {'sources': ['spinner.c'], 'c_args': frame_pointers + ['-DSPIN=spin_blue']},
  'red': {'sources': ['spinner.c'], 'type': 'shared_module'},
  'blue': {
    'sources': ['spinner.c'],
    'type': 'shared_module',
    'c_args': frame_pointers + ['-DSPIN=spin_blue'],
  },
}

foreach name, row : workloads
  type = row.get('type', 'executable')
  build_target(
    name,
    row.get('sources', [name + '.c']),
    target_type: type,
    c_args: row.get('c_args', frame_pointers) + unsanitized,
    link_args: row.get('link_args', []) + unsanitized,
    include_directories: root_include,
    dependencies: [threads] + row.get('dependencies', []),
    kwargs: type == 'executable' ? {'pie': row.get('pie', true)} : {},
  )
endforeach
