executable(
  'kperfctl-serve',
  files('exporter.c', 'main.c'),
  dependencies: [kperfctl_parts, dependency('libmicrohttpd')],
  install: true,
  install_dir: libexec_dir,
)
