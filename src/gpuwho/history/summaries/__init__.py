"""A cache of sums, a file for each month, so that a long report need not read every line again.

A summary sums only what its own month's files settle. Whatever other months, the checkpoint or the time of asking
have a say in is kept as it was logged, and goes the ordinary way. So a report is the same with and without them.
"""
