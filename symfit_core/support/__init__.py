"""What every other folder may use: errors, tables of data and of results, and progress bars."""
