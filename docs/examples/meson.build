foreach name : ['count', 'region', 'sample']
  executable(name, name + '.c', dependencies: kperf_client)
endforeach
executable('devices', 'devices.c', dependencies: kperf_pmu)
