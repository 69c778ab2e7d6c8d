python_dir = get_option('python_dir')
if python_dir == ''
  python = import('python').find_installation('python3')
  # Meson's own choice may be a site-packages that Debian's Python never reads.
  site_dirs = run_command(python, '-c', 'import site; print(*site.getsitepackages(), sep=":")', check: true)
  foreach site_dir : site_dirs.stdout().strip().split(':')
    if python_dir == '' and site_dir.startswith(get_option('prefix') / 'lib/')
      python_dir = site_dir
    endif
  endforeach
  python_dir = python_dir != '' ? python_dir : python.get_install_dir()
endif
foreach package : ['_libkperf', 'kperf', 'kperf_client', 'ksym']
  install_subdir(package, install_dir: python_dir, exclude_directories: '__pycache__')
endforeach
