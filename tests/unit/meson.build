check = dependency('check')

on_trees = declare_dependency(
  link_whole: static_library(
    'trees',
    ['expect.c', 'tree.c'],
    c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    dependencies: [check, base],
  ),
  dependencies: [engine, ipc],
)

# The resolver and a symbolizer, without the rest of the daemon.
local_resolver = declare_dependency(
  link_with: static_library(
    'local-resolver',
    ['local_opener.c'] + symclient_sources,
    dependencies: [engine, symbolizer],
  ),
  dependencies: [engine, symbolizer],
)
executable('name-offsets', 'name_offsets.c', dependencies: local_resolver)

# A sampling session whose kernel is the test.
on_rig = declare_dependency(
  link_whole: static_library(
    'rig',
    ['fake_probes.c', 'fake_resolver.c', 'fake_ring.c', 'rig.c', '../../daemon/worker/access.c'] + sampling_sources,
    dependencies: [check, engine, proto],
  ),
  link_args: '-Wl,--wrap=ioctl,--wrap=poll,--wrap=pmus_init,--wrap=ring_init,--wrap=ring_add_aux,--wrap=spe_clock_now',
  dependencies: [on_trees, proto],
)

saved_sessions = declare_dependency(
  link_whole: static_library(
    'saved-sessions',
    ['fake_kernel.c', 'fake_probes.c', 'fake_resolver.c', 'fake_ring.c', 'saved_sessions.c', '../../daemon/worker/access.c'],
    session_core_sources + counting_sources + sampling_sources,
    dependencies: [engine, ipc, libsystemd, proto],
  ),
  link_args: '-Wl,--wrap=epoll_ctl,--wrap=ioctl,--wrap=poll,--wrap=proc_path_open,--wrap=read,--wrap=ring_init,--wrap=ring_deinit',
  dependencies: [engine, ipc, libsystemd, proto],
)

# Each suite is NAME.c, with the sources and dependencies that it needs besides.
unit_suites = {
  'base': {},
  'ring': {'sources': ['fake_ring.c'], 'dependencies': [engine]},
  'sampling': {'dependencies': [on_rig]},
  'hardware': {'dependencies': [on_rig]},
  'drivers': {'dependencies': [on_rig]},
  'coverage': {'dependencies': [on_rig]},
  'maps': {'sources': ['fake_resolver.c'], 'dependencies': [engine, ipc]},
  'spe': {'dependencies': [engine]},
  'stack_tree': {'dependencies': [engine]},
  'store': {'dependencies': [engine]},
  'snapshot': {'dependencies': [saved_sessions]},
  'batch': {'sources': ['wire_examples.c'], 'dependencies': [proto]},
  'wire': {'sources': ['wire_examples.c'], 'dependencies': [proto]},
  'count': {'dependencies': [on_trees]},
  'event': {'dependencies': [on_trees]},
  'machines': {'dependencies': [on_trees]},
  'topology': {'dependencies': [on_trees]},
  'trace': {'dependencies': [on_trees]},
  'resolver': {'dependencies': [local_resolver]},
  'symbols': {'dependencies': [symbolizer]},
  'reread_budget': {},
  'unwind': {'dependencies': [symbolizer]},
  'policy': {'sources': policy_sources, 'dependencies': [inih, ipc]},
  'reports': {'dependencies': [kperfctl_parts, json_c]},
  'metrics': {'dependencies': [kperfctl_parts]},
  'opener': {'sources': opener_request_sources, 'dependencies': [ipc]},
  'sandbox': {'dependencies': [ipc]},
}

foreach name, extra : unit_suites
  # With LTO, the calls that --wrap would redirect are bound before the linker sees them.
  if lto and name in ['sampling', 'coverage', 'drivers', 'hardware', 'snapshot']
    continue
  endif
  program = executable(
    'test-' + name,
    [name + '.c', 'main.c'] + extra.get('sources', []),
    dependencies: [check, base] + extra.get('dependencies', []),
  )
  test(name, program, suite: 'unit', timeout: 300)
endforeach
