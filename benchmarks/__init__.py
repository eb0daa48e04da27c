"""archiver beside its peers, timed in turn in one run."""
