subdir('tools')
subdir('workloads')
subdir('unit')
subdir('fuzz')
