policy_sources = files('load.c', 'rules.c')
inih = dependency('inih')

sandbox_sources = files('../sandbox.c')
libseccomp = dependency('libseccomp')

daemon_sources += policy_sources + sandbox_sources
daemon_dependencies += [inih, libseccomp]
