configure_file(
  input: 'kperf-exporter.service.in',
  output: 'kperf-exporter.service',
  configuration: {'KPERFCTL': get_option('prefix') / get_option('bindir') / 'kperfctl'},
  install_dir: get_option('unit_dir'),
)
install_data(
  'completion.bash',
  rename: 'kperfctl',
  install_dir: get_option('datadir') / 'bash-completion' / 'completions',
)
