"""What the user declares: suite files, data sets and the suites they become."""
