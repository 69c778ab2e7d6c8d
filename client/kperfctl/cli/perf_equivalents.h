/* What to use in place of a verb or a flag of perf's that kperfctl lacks. */
#pragma once

/* Each gives a remedy, or NULL if perf has no such thing either. */
const char *perf_verb_equivalent(const char *verb);
/* `flag` is as it was typed: "-v", "--children" or "--time=1,2". */
const char *perf_flag_equivalent(const char *verb, const char *flag);
