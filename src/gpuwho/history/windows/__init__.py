"""What one job or one process did to its GPUs. Users mark windows; the summary comes from the collector's files."""
