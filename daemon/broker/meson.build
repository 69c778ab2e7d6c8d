inih = dependency('inih')
policy_sources = files('policy/load.c', 'policy/rules.c')
store_sources = files('store.c', 'store_v1.c', 'stray_fds.c')
# All that is neither the process's set-up nor asks the host about a client or a program.
broker_core_sources = policy_sources + store_sources + files(
  'grants.c',
  'link.c',
  'listener.c',
  'log.c',
  'quotas.c',
  'requests.c',
  'restore.c',
  'sessions.c',
  'stale_probes.c',
  'workers.c',
)
broker_sources = broker_core_sources + files(
  'account.c',
  'kernel_features.c',
  'main.c',
  'peer.c',
  'program.c',
  'reload.c',
  'socket.c',
)
