binutils_source = files('binutils/binutils.c')

pkgconfig = import('pkgconfig')
prelink = find_program('prelink')

# objcopy can hide the symbols of machine code only, so with LTO the partial link must generate it.
prelink_cc = cc.cmd_array()
if lto
  prelink_cc += cc.get_id() == 'gcc' ? '-flinker-output=nolto-rel' : '-flto'
endif

subdir('libkperf-client')
subdir('libkperf-pmu')
subdir('kperfctl')
subdir('exporter')
subdir('python')
