foreach name : ['count', 'region', 'sample']
  executable(name, name + '.c', dependencies: kperf_client)
endforeach
