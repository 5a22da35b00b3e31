"""Identity, plan, tasks, executors and merge."""
