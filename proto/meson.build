json_c = dependency('json-c', version: '>= 0.14')
proto_sources = files(
  'base64.c',
  'batch_schema.c',
  'call.c',
  'decode.c',
  'decoder.c',
  'describe.c',
  'enum_names.c',
  'frame_reader.c',
  'interface.c',
  'pack.c',
  'reply.c',
  'samples_reply.c',
  'schema.c',
  'types.c',
)
proto_lib = static_library(
  'proto',
  proto_sources,
  dependencies: [batch, json_c],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
proto = declare_dependency(link_with: proto_lib, dependencies: [batch, json_c])
