kperfd(8)

# NAME

kperfd - performance counting and sampling for unprivileged users

# SYNOPSIS

*kperfd* [*--socket* _PATH_] [*--config* _FILE_]++
*kperfd* [*--config* _FILE_] *--check-config*

# DESCRIPTION

*kperfd* opens the kernel's performance events on behalf of its clients, and
gives each the counts and samples that *kperfd.conf*(5) allows it. Clients use
*kperfctl*(1), libkperf-client, or the Varlink interface _io.kperf_ directly.
They need no privilege, and *kernel.perf_event_paranoid* can stay as it is.

It runs in the foreground, and is normally started by _kperfd.socket_. It never
listens on a network and never runs a user's program. It is made of these processes:

*kperfd*
	The broker. It identifies each client, applies the policy and passes the
	socket to that user's worker. It is not root, but holds capabilities.

*kperfd-worker* _UID_
	One for each user, and for each of their containers. It serves that user's
	calls and keeps their sessions, with no capability but CAP_IPC_LOCK.

*kperfd-opener* _UID_
	One for each worker. It holds the other capabilities, and opens the events
	and files that the policy allows that user.

*kperfd-symbols*
	One for each worker that samples. It reads programs to name their functions,
	with no capability and no way to open a file.

The broker replaces any of them that dies or hangs. A worker exits when it has
been idle for *keep-idle*.

Started as root, it moves to the user _kperfd_, or else to an unused uid.
Started by an ordinary user, it can do what the kernel allows that user.

# OPTIONS

*--socket* _PATH_
	Listen here, unless systemd passes a socket. Every user may connect.

*--config* _FILE_
	Read the policy from this file.

*--check-config*
	Read the policy, report what is wrong with it, and exit: 0 if it is usable.

*--version*, *--help*
	Print the version or a summary, and exit.

# SIGNALS

*SIGHUP*
	Read the policy again, and end any collection that it no longer allows. A
	bad file is logged, and leaves the old policy in force.

*SIGTERM*, *SIGINT*
	Exit. Detached sessions survive *systemctl restart* and a crash, but not
	*systemctl stop*.

# FILES

_/etc/kperfd.conf_
	The policy. Without it, users may measure their own processes and no more.

_/run/kperfd/kperfd.sock_
	The socket.

# EXAMPLES

Let a user profile the whole host, from their next login:

	adduser alice kperf

See who has measured what, and who was refused:

	journalctl -u kperfd

# SEE ALSO

*kperfd.conf*(5), *kperfctl*(1), *perf_event_open*(2)
