python_dir = get_option('python_dir')
if python_dir == ''
  python = find_program('python3')
  # Meson's python module needs distutils, and may choose a folder that Debian's Python never reads.
  site_dirs = run_command(python, '-c', 'import site; print(*site.getsitepackages(), sep=":")', check: true)
  foreach site_dir : site_dirs.stdout().strip().split(':')
    if python_dir == '' and site_dir.startswith(get_option('prefix') / 'lib/')
      python_dir = site_dir
    endif
  endforeach
  if python_dir == ''
    purelib = 'import sys, sysconfig; print(sysconfig.get_path("purelib", "posix_prefix", {"base": sys.argv[1]}))'
    python_dir = run_command(python, '-c', purelib, get_option('prefix'), check: true).stdout().strip()
  endif
endif
foreach package : ['_libkperf', 'kperf', 'kperf_client', 'ksym']
  install_subdir(package, install_dir: python_dir, exclude_directories: '__pycache__')
endforeach
