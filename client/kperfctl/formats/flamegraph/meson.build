flamegraph_sources = files('flamegraph.c', 'timeline.c')
foreach name : ['page.html', 'profile.js', 'timeline.js', 'graph.js', 'table.js', 'page.js']
  flamegraph_sources += custom_target(
    name,
    input: name,
    output: name + '.h',
    command: [find_program('sed'), '-f', files('quote.sed'), '@INPUT@'],
    capture: true,
  )
endforeach
