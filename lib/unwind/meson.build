engine_sources += files('expression.c', 'machine.c', 'rules.c', 'unwind.c')
