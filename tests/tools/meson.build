# Programs that the end-to-end tests drive. They are not under test, so they are never sanitized.
unsanitized = ['-fno-sanitize=all']

# Each is NAME.c, with the dependencies that it needs.
test_tools = {
  'as-user': [dependency('libseccomp')],
  'deny-syscall': [dependency('libseccomp')],
  'fail-syscall': [dependency('libseccomp')],
  'peer': [],
  'rogue-worker': [base.partial_dependency(includes: true)],
}

foreach name, needs : test_tools
  executable(name, name + '.c', dependencies: needs, c_args: unsanitized, link_args: unsanitized)
endforeach

shared_module(
  'fail-malloc',
  'fail-malloc.c',
  dependencies: json_c.partial_dependency(compile_args: true),
  c_args: unsanitized,
  link_args: unsanitized,
)

# This one runs the engine's code, so it is built as that is.
executable('replay', ['replay.c', '../unit/fake_ring.c'], dependencies: [engine, ipc])

fuse = dependency('fuse3', required: false)
if fuse.found()
  executable('hung-fs', 'hung-fs.c', dependencies: fuse, c_args: unsanitized, link_args: unsanitized)
endif
