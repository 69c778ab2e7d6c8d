/* Removes the definitions of probes whose worker has gone, unless a saved session has them open. */
#pragma once

/* Opens uprobe_events for writing, which takes root or CAP_DAC_OVERRIDE. -1 if it cannot. */
int uprobe_events_open(void);
/* Blocks for as long as any tracepoint on the host is being closed. */
void stale_probes_remove(int uprobe_events);
/* The same in a thread of its own. */
void stale_probes_remove_soon(int uprobe_events);
