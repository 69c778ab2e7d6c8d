target_sources = files(
  'evlist.c',
  'thread_map.c',
  'cgroup.c',
  'target_monitor.c',
  'inherit_detector.c',
  'process_tree_hash.c',
  'task_exit_event.c',
  'open_need.c',
  'sideband.c',
  'event_spec.c',
  'target.c',
  'attach.c',
)
