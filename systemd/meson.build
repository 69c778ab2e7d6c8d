sbin_dir = get_option('prefix') / get_option('sbindir')
policy_path = get_option('prefix') / get_option('sysconfdir') / 'kperfd.conf'

configure_file(
  input: 'kperfd.service.in',
  output: 'kperfd.service',
  configuration: {
    'KPERFD': sbin_dir / 'kperfd' + (policy_path == '/etc/kperfd.conf' ? '' : ' --config ' + policy_path),
  },
  install_dir: get_option('unit_dir'),
)
install_data('kperfd.socket', install_dir: get_option('unit_dir'))
install_data('kperfd.sysusers', rename: 'kperfd.conf', install_dir: 'lib/sysusers.d')

# A policy that is already there is the administrator's.
meson.add_install_script(
  'sh',
  '-c',
  '[ -e "$DESTDIR$1" ] || install -v -D -m 644 "$0" "$DESTDIR$1"',
  meson.current_source_dir() / 'kperfd.conf',
  policy_path,
)
