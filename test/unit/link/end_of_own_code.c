// Linked after ampc's objects and before LLVM's, so that failures.c can tell their calls apart.
void end_of_own_code(void);
void end_of_own_code(void) {}
