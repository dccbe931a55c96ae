"""From run folders to a ranking: reading the runs, naming and ranking them, and showing the result."""
