scdoc = find_program('scdoc', native: true, required: false)

foreach page : scdoc.found() ? ['kperfctl.1', 'kperfd.8', 'kperfd.conf.5'] : []
  custom_target(
    page,
    input: 'man' / page + '.scd',
    output: page,
    command: ['sh', '-c', '"$0" <"$1"', scdoc, '@INPUT@'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

subdir('examples')
