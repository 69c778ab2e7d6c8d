python_dir = get_option('python_dir')
if python_dir == ''
  python = import('python').find_installation('python3')
  python_dir = python.get_install_dir()
endif
foreach package : ['_libkperf', 'kperf', 'kperf_client', 'ksym']
  install_subdir(package, install_dir: python_dir, exclude_directories: '__pycache__')
endforeach
