foreach name : ['count', 'sample']
  executable(name, name + '.c', dependencies: kperf_client)
endforeach
