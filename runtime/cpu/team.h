// Keeps OpenMP from a team that it cannot have. GCC's ends the process if a thread does not start,
// and after a fork waits for ever for the threads of the parent.
#ifndef AMPC_RUNTIME_CPU_TEAM_H
#define AMPC_RUNTIME_CPU_TEAM_H

// How many threads this one may ask of OpenMP: `wanted`, or else 1.
int team_size(int wanted);

#endif
