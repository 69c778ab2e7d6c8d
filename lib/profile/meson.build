batch_sources = files('batch.c', 'batch_decoder.c', 'batch_encoder.c', 'loss_warnings.c', 'perf_file.c', 'stack_tree.c')
store_sources = files(
  'block_log.c',
  'compact.c',
  'row.c',
  'store.c',
  'table_entry.c',
)
