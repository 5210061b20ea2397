"""What became of jobs, whether they were run or submitted: finding them by what a user types, and their results."""
