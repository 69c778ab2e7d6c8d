subdir('host')
subdir('probe')
subdir('record')
subdir('rpc')
subdir('session')
subdir('stat')
subdir('symclient')

worker_sources = files(
  'access.c',
  'broker_client.c',
  'grant.c',
  'job.c',
  'log.c',
  'main_loop.c',
  'main.c',
  'opener_client.c',
  'reservations.c',
)
worker_sources += counting_sources + host_sources + probe_sources + rpc_sources
worker_sources += sampling_sources + session_sources + symclient_sources
