# The first part reads what users write, and is fuzzed.
metric_file_sources = files('builtin.c', 'definitions.c', 'expr.c', 'file.c', 'file_events.c',
                            'formula.c', 'machine.c')
metrics_sources = metric_file_sources + files('events.c', 'groups.c', 'plan.c', 'values.c')
metrics_dependencies = [json_c, cc.find_library('m')]
