subdir('host')
subdir('policy')
subdir('record')
subdir('rpc')
subdir('session')
subdir('stat')
subdir('symclient')

inih = dependency('inih')
worker_sources = files(
  'access.c',
  'job.c',
  'main.c',
  'opener_client.c',
  'peer.c',
  'server.c',
  'user.c',
)
worker_sources += counting_sources + host_sources + policy_sources + rpc_sources
worker_sources += sampling_sources + session_sources + symclient_sources
