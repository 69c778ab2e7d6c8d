subdir('tools')
subdir('workloads')
subdir('unit')
