// A folder for one test, which also holds its cache of compiled code.
#ifndef AMPC_TEST_HOME_H
#define AMPC_TEST_HOME_H

extern char home[];

int enter_new_home(void **state);
int leave_home(void **state);
#define IN_NEW_HOME(test) cmocka_unit_test_setup_teardown(test, enter_new_home, leave_home)

// How many files of the folder match. A wildcard matches hidden ones too.
int count_files(const char *pattern);

#endif
