/* The daemon's other executables. */
#pragma once

/*
 * An O_PATH fd for one of them, or a negative errno. Opened at the start, it stays of this release
 * through an upgrade, and in reach after the change of uid.
 */
int program_open(const char *name);
/* Returns only a negative errno. */
int program_exec(int program, const char *const *argv);
