foreach unit : ['kperf-exporter.service', 'kperf-record@.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'KPERFCTL': get_option('prefix') / get_option('bindir') / 'kperfctl'},
    install_dir: get_option('unit_dir'),
  )
endforeach
install_data(
  'completion.bash',
  rename: 'kperfctl',
  install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)
