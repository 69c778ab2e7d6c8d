kperfctl(1)

# NAME

kperfctl - count and profile through kperfd, with no privileges

# SYNOPSIS

*kperfctl stat* [_FLAGS_] (_TARGET_ | *--* _COMMAND_)++
*kperfctl record* [_FLAGS_] (_TARGET_ | *--* _COMMAND_)++
*kperfctl trace* _CALLS_ [_FLAGS_] (_TARGET_ | *--* _COMMAND_)++
*kperfctl report*|*script* [_FILE_|_DIR_ ...] [_FLAGS_]++
*kperfctl annotate* [_FILE_|_DIR_] [_FUNCTION_] [_FLAGS_]++
*kperfctl diff* _BEFORE_ _AFTER_ [_FLAGS_]++
*kperfctl top* [_FLAGS_] [_TARGET_]++
*kperfctl start* [_FLAGS_] (_TARGET_ | *--* _COMMAND_)++
*kperfctl stop*|*resume*|*reset*|*close* _SESSION_++
*kperfctl read* _SESSION_ [_FLAGS_]++
*kperfctl sessions*++
*kperfctl events* [_PATTERN_ | *--encode* _EVENT_]++
*kperfctl metrics* [_PATTERN_]++
*kperfctl doctor*++
*kperfctl serve* [_FLAGS_] [_TARGET_]

# DESCRIPTION

*kperfctl* asks *kperfd*(8) for what *perf stat* and *perf record* would give,
within the rights that *kperfd.conf*(5) grants the caller. Flags mean what they
mean in *perf*(1). Whatever was narrowed, scaled or lost is said before the
result.

# VERBS

*stat*
	Counts until the _COMMAND_ or the _TARGET_ exits, *--duration* is over, or
	Ctrl-C is pressed, and prints the counts.

*record*
	Samples in the same way, and prints or exports a profile. It also keeps the
	samples as the last recording.

*trace*
	Times each system call or function call, and prints the count, errors, total,
	median, p99, maximum and a histogram for each name. See CALLS.

*report*
	Reports _.kperf_ files, and folders of them, as one profile; with none, the
	last recording. It needs no daemon.

*script*
	The same, with every sample in the text of *perf script*.

*annotate*
	Shows the source lines and the instructions of a function, by default the
	hottest, with their shares. It runs *objdump*(1), and says when the binary or
	the source is not the one recorded. *--binary* _FILE_ names a copy of the
	binary, and *--source-dir* _DIR_ the sources.

*diff*
	Compares two profiles, or two JSON reports of counts, and says which changes
	are more than noise; as text, json or a differential flame graph (.html). With
	*--fail-above* _PERCENT_, it exits with 3 if an event's total grew by more
	than that, and by more than noise.

*top*
	Shows the hottest functions of the last 10 to 20 seconds. Keys: *q* quit,
	arrows move, *Enter* callers, *Esc* back, */* search, *s* sort, *p* pause,
	*r* reset, *e* next event, *?* help. With no _TARGET_ it shows the whole
	system if you may sample that, and else your own processes.

*start*
	Starts a session that outlives this command, and prints its id. It samples
	if any sampling flag is given, and otherwise counts. A _COMMAND_ is left
	running, with its standard output on standard error.

*stop*, *resume*, *reset*, *close*
	Pause a session, go on with it, set it to zero, or end it and discard its
	data. A _SESSION_ is an id or a name.

*read*
	Reports a session's data, and leaves it in place.

*sessions*
	Lists your sessions; for root, everyone's.

*events*, *list*
	Lists the events that match a kind, a glob or some text, and whether you can
	use each here. *--encode* shows the perf_event_attr of one.

*metrics*
	Lists the metrics and groups that *-M* takes here, with those of any
	*--metric-file*.

*doctor*
	Says what this host and you can do, with the remedy for each thing you cannot.

*serve*
	Serves counts to Prometheus at _/metrics_ and, with *--profiles*, pprof
	profiles at _/debug/pprof/profile?seconds=N_. Whoever can reach the port
	sees all that it serves. _kperf-exporter.service_ runs it.

# TARGETS

*-p*, *--pid* _PID_,...
	Processes, with their threads and children.

*-t*, *--tid* _TID_,...
	Threads.

*-a*, *--all-cpus*
	The whole system. This is the default of *top* and *serve*.

*-C*, *--cpu* _CPUS_
	CPUs, as 0-3,8; alone, or narrowing another target.

*-G*, *--cgroup* _CGROUP_,...
	Cgroups, by path from the hierarchy's root. Globs work.

*--unit* _UNIT_,...
	systemd units.

*-u*, *--uid* _USER_
	The processes that a user has now, with their children.

*--* _COMMAND_
	A child of *kperfctl*, measured from its exec. With another target it only
	sets how long to measure. The report goes to standard error unless *-o* is
	given.

# WHAT TO COLLECT

*-e*, *--event* _EVENT_,...
	Events in perf's syntax. The default is perf stat's set for counting, and
	cycles, or cpu-clock where there is no PMU, for sampling.

*-M*, *--metrics* _METRIC_,...
	Metrics, or groups of them, such as ipc or Cache. Each has the status of its
	worst count.

*--metric-file* _FILE_
	More metrics, in perf's JSON format. Without *-M*, all of them are shown.
	_FILE_ may be the folder of this CPU's files, whose core events are then known
	by name too.

*--topdown*
	The shares of the pipeline's slots: frontend-bound, bad speculation, retiring
	and backend-bound.

*-d*, *--detailed*
	Adds cache events and their miss rates; more with *-dd* and *-ddd*.

*--filter* _EXPRESSION_
	A kernel filter for the tracepoints.

*--sample*
	Sample at the default rate: 999 Hz, or every hit of a tracepoint.

*-F*, *--freq* _HZ_|max; *-c*, *--count* _PERIOD_
	Sample this often a second, or once in this many events. max is the highest
	rate that the kernel and your quota allow.

*-g*; *--call-graph* fp|dwarf[,_BYTES_]
	Call stacks: by whichever method gives whole ones, or by this one.

*--lines*
	Source lines and inlined functions.

*--off-cpu*
	Also where threads wait, and for how long.

*--switch-events*
	Also record context switches.

*-b*, *--branch-any*; *-j*, *--branch-filter* _FILTER_,...
	Branch stacks, of all taken branches or of some.

*--spe*[=_OPTION_,...]
	Arm SPE. The options are loads, stores, branches, retired, l1d-refill,
	tlb-walk, mispredict, min-latency=_CYCLES_, jitter, timestamps,
	physical-addresses, physical-timestamps, u and k.

*-m*, *--mmap-pages* _PAGES_|_SIZE_
	The size of each CPU's ring.

*--keep* last:_SIZE_|last:_TIME_
	A flight recorder, as last:64M or last:5min.

*--aggregate*
	Keep only a count per stack.

*--name* _NAME_
	A name for the session that *start* opens.

*--duration* _TIME_
	Stop after this long, as 10s, 500ms or 2min.

*--timeout* _MS_
	The same, in milliseconds.

*-D*, *--delay* _MS_
	Leave out the start of the run.

*-r*, *--repeat* _RUNS_; *--warmup* _RUNS_
	*stat* runs this many times, after that many which it does not report, and
	shows each count's mean and standard deviation.

# CALLS

These are for *trace* and *start*.

*--syscalls*[=_NAME_,...]
	Every system call, or those named; globs work. Needs the right *tracepoints*.

*--function* [_FILE_:]_GLOB_
	Functions of the program or its libraries. _FILE_ is the name of one of those,
	or the path of any other. Needs the right *probes*, as do the next flag and
	the events uprobe:[_FILE_:]_GLOB_ and usdt:[_FILE_:]_PROVIDER_:_NAME_.

*--usdt* [_FILE_:]_PROVIDER_:_NAME_
	Counts USDT sites, and times pairs of them that mark a start and an end.

*--slower-than* _TIME_
	Lists each call that takes this long; with *-g*, with its stack. *read* and
	*report* take it too.

# FILTERS

These are for *record*, *read*, *report*, *script*, *annotate* and *diff*.

*--since* _TIME_; *--until* _TIME_
	Only samples from this time on, or before it: 03:00, 2026-12-26T03:00, either
	with seconds and with Z or +01:00; -5min before the end; +1.5s after the start.

*--comm* _REGEX_; *--only-pid* _PID_,...; *--only-tid* _TID_,...
	Only threads whose names match, these processes, or these threads.

*--focus* _REGEX_; *--ignore* _REGEX_
	Keep, or drop, the samples whose stacks have a function, source file or module
	that matches. Expressions are those of *grep -E*.

*--show* _REGEX_; *--hide* _REGEX_
	Keep, or drop, the frames that match. Self goes to the nearest that is left.

*--all-frames*
	Also show the frames of the runtime itself, where it runs Python, Java or Go.
	Without this, their time is charged to the program's own functions.

*--debug-dir* _DIR_
	Name stripped code from the debug files in this folder, or in a debug package
	that was unpacked there. A file must have the right build id.

*--debuginfod*
	The same, from the servers in *$DEBUGINFOD_URLS*.

# OUTPUT

*-o*, *--output* _FILE_
	Its extension picks the format, and *-* is standard output. Give it again for
	another file. A file appears whole or not at all, but for one that is meant to
	be read as it grows.

*--rotate* _TIME_; *--retain* _TIME_|_SIZE_
	*record* begins a new _.kperf_ file this often in the folder that *-o* names,
	and removes the oldest beyond this age or total size.
	_kperf-record@.service_ runs it.

*--format* _FORMAT_
	For counts: text, json, jsonl, csv, prometheus (.prom), stat-csv, stat-json. For samples: text,
	json, jsonl, folded, csv, flamegraph (.html), pprof (.pb.gz), perf (.data),
	trace (.trace.json), kperf, script.

*--per* system|cpu|core|numa|socket|thread|process|cgroup
	A row for each. Given to *start*, it is the default of *read*.

*-A*, *--no-aggr*; *--per-core*; *--per-node*; *--per-socket*; *--per-thread*
	In *stat*, *--per* cpu, core, numa, socket and thread.

*-x*, *--field-separator* _TEXT_
	In *stat*, the columns of *perf stat -x*.

*--json*
	In *stat*, the lines of *perf stat --json*. Elsewhere, *--format json*.

*-q*, *--quiet*
	No progress, and no warnings on standard error. *stat* and *record* then
	report only if an output or a format is named.

*-I*, *--interval-print* _MS_
	Print what was counted in each interval.

*-s*, *--sort* _KEY_,...
	Rank by function, module, file, line, address, command, process, thread, cpu,
	cgroup, time[=_SLICE_] or a tracepoint's field=_NAME_. Add total to order by
	total rather than self cost.

*--limit* _ROWS_
	Rows in a ranking; 0 for all.

*--follow*
	Go on reading for as long as the session runs.

*--consume*
	Let the daemon discard the samples, once they are safely written.

*--listen* [_ADDRESS_:]_PORT_
	Where *serve* listens; 127.0.0.1:9464 by default.

*--socket* _PATH_
	The daemon's socket.

*-h*, *--help*; *--version*
	A verb's flags, with examples; the version.

# ENVIRONMENT

*KPERF_SOCKET*
	The daemon's socket, if there is no *--socket*. The default is
	_/run/kperfd/kperfd.sock_.

*XDG_STATE_HOME*
	The last recording is _kperf/last.kperf_ in here, or else in _~/.local/state_.

*TZ*
	The zone of the times that are typed and shown.

*NO_COLOR*
	Turns colour off, if it is not empty.

# EXIT STATUS

0 on success, 2 for a mistake on the command line, 3 if *--fail-above* was
exceeded, and 1 for any other failure.
With a _COMMAND_, its status: 128 plus the signal if one killed it, 127 if it was
not found, 126 if it could not be run, and 0 if *--duration* ended it.

# EXAMPLES

```
kperfctl stat -- gzip -9 -k big.txt
kperfctl record -g -o profile.html -- gzip -9 -k big.txt
kperfctl report --focus deflate --sort address
kperfctl start -g --keep last:5min --name recorder -p 1234
kperfctl read recorder --sort thread,function
```

# SEE ALSO

*kperfd*(8), *kperfd.conf*(5), *perf*(1)
