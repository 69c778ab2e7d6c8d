inih = dependency('inih')
policy_sources = files('policy/load.c', 'policy/rules.c')
broker_sources = policy_sources + files(
  'account.c',
  'grants.c',
  'kernel_features.c',
  'link.c',
  'listener.c',
  'log.c',
  'main.c',
  'peer.c',
  'program.c',
  'quotas.c',
  'reload.c',
  'requests.c',
  'restore.c',
  'sessions.c',
  'socket.c',
  'store.c',
  'store_v1.c',
  'stray_fds.c',
  'workers.c',
)
