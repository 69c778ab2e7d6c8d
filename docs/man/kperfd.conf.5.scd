kperfd.conf(5)

# NAME

kperfd.conf - rights and quotas for the clients of kperfd

# SYNOPSIS

_/etc/kperfd.conf_

# DESCRIPTION

The file has sections of _KEY_ *=* _VALUE_ lines. A value, a right or an
account may be in quotes. A comment runs from *#* or *;*
to the end of its line. Letter case, blanks and line endings do not matter. An
unknown section, key or right is an error that names its line. The file must be
readable by the user _kperfd_, and writable by root alone.

*kperfd --check-config* tests it, and *systemctl reload kperfd* applies it.

Root has every right, and no quota but *symbolizer-memory* and *keep-idle*.
With no file, everyone has *own*. With one,
users have only the rights that it gives.

# SECTIONS

*[default]*
	Every user.

*[group* _NAME_*]*
	Clients that had this group, primary or supplementary, when they connected.

*[user* _NAME_*]*
	One user.

*[total]*
	Quotas for all users together.

_NAME_ may be a number. Names are looked up when the file is read, as written
and then in lower case. An unknown one is a warning, and its section has no
effect. Sections may repeat, in any order.

# RIGHTS

*allow =* _RIGHT_*,* ... gives rights. They add up over the sections that match.

*own*
	Processes that the kernel would let the caller inspect: user-mode samples
	and hardware counts, user breakpoints, and software counts.

*kernel*
	Kernel-mode counts and samples, and kernel frames by name.

*system-count*
	Counting on any process, CPU, cgroup or uncore unit.

*system-sample*
	Sampling on those. This shows what every user's programs are doing.

*tracepoints*
	Tracepoints, with their fields and filters. Fields can hold secrets.

*addresses*
	Kernel and physical addresses. These defeat kernel address randomization.

*self-read*
	With *own*, copies of the fds that count one of the caller's own threads, so
	that it can read them with no round trip. An fd cannot be taken back.

*probes*
	With *own*, probes on functions and USDT sites in the caller's own processes.
	Only root may probe other processes, CPUs or cgroups. Give it only to users
	whom you would trust with root: the kernel lets a probe stall every fork, and
	follow its task into a setuid program.

# RUNTIMES

*runtime-frames =* *yes*|*no* (yes)
	Whether the memory of a process that the user may sample is read, to name its
	Python or Java functions. Only names and lines reach the user. A user's
	section beats their groups', where one *yes* is enough, and those beat
	*[default]*. It binds root too, and running sessions within a second.

# QUOTAS

A quota counts all that one uid holds. Each connection, and each session that it
opens, is held to the limits of the groups that it was made with. A user's section beats their groups'; the
largest among those beats *[default]*. Any value may be *unlimited*. Sizes take
K, M, G or T, in powers of 1024, and times take s, min, h, d or w. The defaults
follow each key: for a user, then in total.

*connections* (256; 4096)
	Open connections.

*sessions* (1024; 16384)
	Sessions, finished ones included.

*fds* (400000; 1000000)
	The daemon's file descriptors. Sampling takes up to three for each thread
	and CPU. The daemon's own RLIMIT_NOFILE caps this.

*ring-memory* (512M; 2G)
	The kernel's ring buffers, which are locked in memory.

*stored-bytes* (1G; 4G)
	Samples and names that wait to be read. Further samples count as dropped.

*queued-bytes* (32M; 1G)
	Replies that the client has yet to take.

*sample-rate* (200000; 1000000)
	Sampling frequency in Hz, summed over sessions.

*symbolizer-memory* (1G; 128G)
	Address space for naming functions and unwinding stacks, for each worker.
	While one has a symbolizer, the whole amount counts toward the total.

*threads* (2048; 16384)
	Threads that running sessions keep: two or three for sampling, and one for
	counting by thread.

*workers* (64; 1024)
	Worker processes: one for the host, and one for each container or sandbox
	that the user connects from. An idle one makes way for a new one.

*keep-idle* (1min; no total)
	How long a worker stays with no connection and no session. Until then its
	symbolizer keeps what it has read.

*keep-finished* (7d; no total)
	How long a finished session may go unread before it is closed.

# EXAMPLE

```
[default]
allow = own
stored-bytes = 256M

[user prometheus]
allow = system-count

[group kperf]
allow = kernel, system-count, system-sample, tracepoints
stored-bytes = 2G
```

# SEE ALSO

*kperfd*(8), *kperfctl*(1)
